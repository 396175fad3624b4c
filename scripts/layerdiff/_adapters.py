"""Each runtime's subpackage, which has two context managers: `record(recording)` and `follow_run()`."""

# PyTorch is first, because the hook's core must be the one to claim a trace that it writes to.
ADAPTERS = {"torch": "layerdiff.torch", "mxnet": "layerdiff.gluon", "onnxruntime": "layerdiff.onnx"}

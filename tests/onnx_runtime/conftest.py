import importlib.util

import pytest

if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
    pytest.skip("needs onnx, onnxruntime and onnxscript", allow_module_level=True)

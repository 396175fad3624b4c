"""Single nodes that ONNX has no test for, with what ONNX Runtime's kernels make of them."""

import dataclasses

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi._pybind_state import get_all_operator_schema

MICROSOFT = "com.microsoft"


@dataclasses.dataclass
class Case:
    name: str
    node: onnx.NodeProto
    opset: int
    inputs: dict
    outputs: dict
    constants: tuple = ()
    rounds: bool = False


def fill_in(node, defaults):
    """As the runtime does."""
    given = {"", *(it.name for it in node.attribute)}
    node.attribute.extend(it for it in defaults if it.name not in given)


def case(op, *arrays, outputs=("y",), domain=MICROSOFT, since=17, variables=1, rounds=False, **attributes):
    """The inputs after the first `variables` are constants."""
    names = [f"x{place}" if array is not None else "" for place, array in enumerate(arrays)]
    inputs = {name: np.asarray(array) for name, array in zip(names, arrays, strict=True) if name}
    constants = tuple(name for name in names[variables:] if name)
    fed = {name: array for name, array in inputs.items() if name not in constants}
    node = onnx.helper.make_node(op, names, outputs, domain=domain, **attributes)
    graph = onnx.helper.make_graph(
        [node],
        op,
        [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(it.dtype), it.shape)
            for name, it in fed.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs if name],
        [onnx.numpy_helper.from_array(inputs[name], name) for name in constants],
    )
    opsets = [onnx.helper.make_opsetid("", since), onnx.helper.make_opsetid(MICROSOFT, 1)]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, fed)
    returned = dict(zip(filter(None, outputs), results, strict=True))
    for schema in get_all_operator_schema() if domain else []:
        if (schema.domain, schema.name) == (domain, op):
            fill_in(
                node, (onnx.AttributeProto.FromString(it._default_value) for it in schema.attributes.values())
            )
    return Case(f"{op} {attributes}", node, 1 if domain else since, inputs, returned, constants, rounds)


def cases():
    random = np.random.default_rng(0)

    def real(*shape):
        return random.standard_normal(shape, np.float32)

    def levels(*shape, dtype=np.uint8):  # few enough that no kernel's sums saturate
        return random.integers(0, 60, shape).astype(dtype)

    def held(*shape):
        return levels(*shape), np.float32(0.05), np.uint8(30)

    x, image, rows = real(2, 5, 8), real(1, 4, 7, 6), real(5, 8)
    padding, ids = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32), levels(2, 5, dtype=np.int32) % 7
    grid, by_column = (np.float32(0.07), np.uint8(100)), (real(6) ** 2 / 50 + 0.01, levels(6, dtype=np.int8))
    weight, kernel = levels(8, 6, dtype=np.int8), real(3, 4, 3, 3)
    standard, quantised = {"domain": ""}, {"rounds": True}
    attention = {"num_heads": 2, "variables": 8}
    return [
        case("Gelu", x),
        case("QuickGelu", x),
        case("QuickGelu", x, alpha=1.0),
        case("BiasGelu", x, real(8)),
        case("FastGelu", x, real(8)),
        case("FusedConv", image, kernel, real(3), activation="Relu", pads=[1, 0, 0, 1]),
        case("FusedConv", image, kernel, real(3), real(1, 3, 5, 4), activation="Tanh"),
        case("FusedConv", image, kernel, activation="Clip", activation_params=[0.0, 2.0]),
        case("FusedConv", image, kernel, activation="HardSigmoid", activation_params=[1 / 6, 0.5]),
        case("FusedGemm", rows, real(3, 8), real(3), transB=1, activation="LeakyRelu", activation_alpha=0.3),
        case("FusedGemm", rows, real(8, 3), activation="Sigmoid"),
        case("FusedMatMul", x, real(2, 3, 8), transB=1, alpha=0.5),
        case("FusedMatMul", real(5, 2, 3, 8), real(8, 2, 3, 4), transBatchA=1, transBatchB=1),
        case("FusedMatMul", real(8, 2, 5), real(2, 8, 4), transBatchA=1, transA=1),
        case(
            "SkipLayerNormalization",
            x,
            real(2, 5, 8),
            real(8),
            real(8),
            real(8),
            outputs=("y", "", "", "sum"),
        ),
        case("SkipSimplifiedLayerNormalization", x, real(2, 5, 8), real(8), epsilon=0.1),
        case("SimplifiedLayerNormalization", x, real(8), epsilon=0.1, **standard),
        case(
            "EmbedLayerNormalization",
            ids,
            ids % 2,
            real(7, 8),
            real(9, 8),
            real(2, 8),
            real(8),
            real(8),
            padding,
            outputs=("y", "lengths"),
            variables=2,
        ),
        case("Attention", x, real(8, 24), real(24), padding, **attention),
        case(
            "Attention",
            x,
            real(8, 24),
            real(24),
            np.array([5, 2], np.int32),
            None,
            real(2, 2, 5, 5),
            **attention,
        ),
        case("Attention", x, real(8, 20), real(20), qkv_hidden_sizes=[4, 4, 12], scale=0.3, **attention),
        case(
            "Attention",
            x,
            real(8, 24),
            real(24),
            None,
            real(2, 2, 2, 3, 4),
            unidirectional=1,
            outputs=("y", "cache"),
            **attention,
        ),
        case("MultiHeadAttention", x, real(2, 5, 8), real(2, 5, 8), real(24), padding, **attention),
        case("MultiHeadAttention", x, real(2, 2, 3, 4), real(2, 2, 3, 4), **attention),
        case(
            "MultiHeadAttention",
            x,
            x,
            x,
            None,
            None,
            None,
            real(2, 2, 3, 4),
            real(2, 2, 3, 4),
            unidirectional=1,
            outputs=("y", "keys", "values"),
            **attention,
        ),
        case("RotaryEmbedding", x, np.array([2]), real(9, 2), real(9, 2)),
        case(
            "RotaryEmbedding",
            x,
            ids.astype(np.int64),
            real(9, 1),
            real(9, 1),
            interleaved=1,
            num_heads=2,
            rotary_embedding_dim=2,
        ),
        case("QuantizeLinear", x, *grid, **quantised),
        case("DequantizeLinear", *held(2, 5)),
        case("DynamicQuantizeMatMul", x, weight, *by_column, real(6), **quantised),
        case(
            "MatMulIntegerToFloat",
            levels(5, 8),
            weight,
            grid[0],
            by_column[0],
            grid[1],
            by_column[1],
            real(6),
        ),
        case("MatMulNBits", real(5, 40), levels(6, 3, 8) * 4, real(18), K=40, N=6, bits=4, block_size=16),
        case(
            "MatMulNBits",
            real(5, 48),
            levels(6, 3, 8),
            real(18),
            levels(6, 2),
            K=48,
            N=6,
            bits=4,
            block_size=16,
        ),
        case("QGemm", *held(5, 8), weight, *by_column, levels(6, dtype=np.int32) * 9, *grid, **quantised),
        case("QGemm", *held(5, 8), *held(6, 8), transB=1),
        case(
            "QLinearConv",
            *held(1, 4, 7, 6),
            *held(3, 4, 3, 3),
            *grid,
            levels(3, dtype=np.int32) * 9,
            **quantised,
            **standard,
        ),
        case("QLinearAdd", *held(5, 8), *held(8), *grid, **quantised),
        case("QLinearMul", *held(5, 8), *held(5, 8), *grid, **quantised),
        case("QLinearConcat", *grid, *held(5, 8), *held(5, 2), axis=1, variables=3, **quantised),
        case("QLinearAveragePool", *held(1, 4, 7, 6), *grid, kernel_shape=[2, 2], **quantised),
        case("QLinearGlobalAveragePool", *held(1, 4, 2, 2), *grid, **quantised),
        case("QLinearLeakyRelu", *held(5, 8), *grid, alpha=0.2, **quantised),
        case("QLinearSigmoid", *held(5, 8), np.float32(1 / 256), np.uint8(0), **quantised),
        case("QLinearSoftmax", *held(5, 8), np.float32(1 / 256), np.uint8(0), opset=13, **quantised),
        # Older opsets, and what PyTorch's exporters write.
        case("Softmax", x, axis=1, since=11, **standard),
        case("Clip", x, min=-0.5, max=0.5, since=9, **standard),
        case("Slice", x, starts=[1], ends=[-1], axes=[2], since=9, **standard),
        case("Pad", image, pads=[0, 0, 1, 2, 0, 0, 0, 1], mode="reflect", since=9, **standard),
        case("ReduceMean", x, axes=[1], keepdims=0, since=11, **standard),
        case("Upsample", image, np.float32([1, 1, 2, 3]), mode="linear", since=9, **standard),
        case("Resize", image, np.float32([1, 1, 2, 1.5]), since=10, **standard),
        case(
            "GRU",
            x,
            real(2, 9, 8),
            real(2, 9, 3),
            real(2, 18),
            hidden_size=3,
            linear_before_reset=1,
            direction="bidirectional",
            outputs=("y", "h"),
            **standard,
        ),
        case(
            "LSTM",
            x,
            real(2, 12, 8),
            real(2, 12, 3),
            real(2, 24),
            None,
            real(2, 5, 3),
            real(2, 5, 3),
            hidden_size=3,
            direction="bidirectional",
            outputs=("y", "h", "c"),
            **standard,
        ),
        case("RNN", x, real(1, 3, 8), real(1, 3, 3), hidden_size=3, activations=["Relu"], **standard),
    ]

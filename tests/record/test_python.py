"""What is recorded of Python programs."""

import sys

import pytest
import torch
from networks import Apply, image, ramp, seeded
from product import TESTS, assert_full_match, faults, succeed
from torch import nn

DTYPES = [
    *[torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128],
    *[torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz],
    *[torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint16, torch.uint32, torch.bool],
]


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(8, 4)
        self.head = nn.Linear(4, 8)

    def forward(self, token):
        return self.head(self.embed(token + 0))

    def generate(self, steps, call):
        token = torch.tensor([1])
        for _ in range(steps):
            token = call(self, token).argmax(-1)
        return token


def test_every_dense_dtype_reads_back(tool, record):
    x = torch.tensor([[0, 1.5, 3, 100], [0.25, 7, 0.015625, 12]])
    casts = Apply(lambda x: {str(dtype): x.to(dtype).t() for dtype in DTYPES})
    tensors = tool.show(record(lambda: casts(x)), "<model>")["tensors"]
    assert [f"torch.{tensor['dtype']}" for tensor in tensors] == [str(dtype) for dtype in DTYPES]
    for tensor, dtype in zip(tensors, DTYPES):
        expected = x.to(dtype).t()
        expected = torch.view_as_real(expected) if dtype.is_complex else expected
        assert tensor["first"] == expected.double().flatten()[:8].tolist(), dtype
        assert (tensor["shape"], tensor["strides"]) == ([4, 2], [1, 4])


def test_odd_tensors_read_back(tool, record):
    z = torch.tensor([1 + 2j, 3 - 4j])
    odd = Apply(lambda x: (x[:0], x.sum(), x[0].expand(2, 3), x[:, ::2], z.conj(), z.conj().imag, x / 0))
    empty, scalar, expanded, strided, conjugate, negated, infinite = tool.show(
        record(lambda: odd(torch.arange(6.0).view(2, 3))), "<model>"
    )["tensors"]
    assert (empty["shape"], empty["first"], scalar["shape"], scalar["first"]) == ([0, 3], [], [], [15])
    assert (expanded["first"], strided["first"]) == ([0, 1, 2, 0, 1, 2], [0, 2, 3, 5])
    assert (conjugate["first"], negated["first"]) == ([1, -2, 3, 4], [-2, 4])
    assert (infinite["nan"], infinite["inf"]) == (1, 5)


def special_layouts(x):
    return {
        "coo": x.to_sparse(),
        "csr": x.to_sparse_csr(),
        "quantized": torch.quantize_per_tensor(x, 0.5, 3, torch.qint8),
        "mkldnn": x.to_mkldnn(),
        "nested": torch.nested.as_nested_tensor([x[0, :3], x[1]]),
    }


@pytest.mark.filterwarnings("ignore")
def test_special_layouts_read_back_as_their_dense_values(tool, record):
    x = torch.tensor([[0, 1.5, 3, 0], [-2, 0, 0.5, 12]])
    tensors = tool.show(record(lambda: Apply(special_layouts)(x)), "<model>")["tensors"]
    assert [(tensor["shape"], tensor["first"]) for tensor in tensors] == [([2, 4], x.flatten().tolist())] * 5

    huge = torch.sparse_coo_tensor([[5], [7]], [2.0], (10**6, 10**6))
    jagged = torch.nested.as_nested_tensor([x[:1], x], layout=torch.jagged)
    indices, values, rows, offsets = tool.show(
        record(lambda: Apply(lambda x: (huge * 2, x * 2))(jagged)), "<model>"
    )["tensors"][:4]
    assert (indices["first"], values["first"], rows["shape"], offsets["first"]) == (
        [5, 7],
        [4],
        [3, 4],
        [0, 1, 3],
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", ["coo", "csr", "quantized", "mkldnn", "nested"])
def test_a_fault_between_special_layouts_is_found(judge, layout):
    def model(scale):
        convert = Apply(lambda x: special_layouts(x)[layout])
        scaled = Apply(
            lambda x: x * scale if layout != "quantized" else torch.ops.quantized.mul(x, float(scale))
        )
        layers = nn.Sequential(seeded(nn.Linear, 4, 4), convert, scaled, Apply(torch.relu))
        return lambda: layers(ramp((2, 4)) * 9)

    assert judge(model(2), model(2))["verdict"] == "match"
    assert [module for module, _ in faults(judge(model(2), model(3)))] == ["2"]


def test_a_value_is_kept_before_an_in_place_operator_overwrites_it(tool, record):
    model = nn.Sequential(Apply(lambda x: x - 1), nn.ReLU(inplace=True))
    trace = record(lambda: model(torch.tensor([0.0, 3.0])))
    assert [tool.show(trace, name)["tensors"][0]["first"] for name in "01"] == [[-1, 2], [0, 2]]


def test_a_write_through_numpy_is_seen(tool, record):
    model, x = seeded(nn.Linear, 200, 200), torch.ones(200)

    def poke_between_calls():
        model(x)
        model.weight.detach().numpy()[77, 33] += 1
        model(x * 2)

    original = seeded(nn.Linear, 200, 200)
    report = tool.compare(record(lambda: [original(x), original(x * 2)]), record(poke_between_calls))
    assert [(finding["cause"], finding["run"]) for finding in report["findings"]] == [("weights", 1)]


def test_a_write_in_a_run_that_is_not_selected_is_seen_in_the_next(tool, record):
    class Cache(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("rows", torch.zeros(100, 1000))

        def forward(self, row):
            self.rows[row, 333] = 1
            return self.rows[:, 333]

    model = Cache()
    trace = record(lambda: [model(row) for row in range(6)], runs="0,3")
    assert [tensor["first"][:6] for tensor in tool.show(trace, "<model>")["tensors"]] == [
        [1, 0, 0, 0, 0, 0],
        [1, 1, 1, 1, 0, 0],
    ]
    assert tool.show(trace)["complete"]


def test_a_model_that_changes_between_calls_is_declared_again(tool, record):
    model = nn.Sequential(nn.Linear(2, 2))

    def program():
        model(torch.ones(2))
        model.add_module("added", nn.Tanh())
        model(torch.ones(2))
        model[0].weight = nn.Parameter(torch.full((2, 2), 3.0))
        model(torch.ones(2))

    trace = record(program)
    assert [run for run, name in tool.names(trace) if name == "added"] == [1, 2]
    assert tool.show(trace, "0.weight")["tensors"][-1]["first"] == [3] * 4


def test_calling_forward_gives_the_names_of_a_call(tool, record):
    model = seeded()
    assert tool.names(record(lambda: model.forward(image()))) == tool.names(record(lambda: model(image())))
    assert sys.getprofile() is None


def test_a_method_or_submodule_is_named_from_the_model(tool, record):
    model = seeded()
    assert tool.names(record(lambda: model.encode(image())))[-2:] == [(0, "blocks.1"), (0, "<model>")]
    assert tool.names(record(lambda: model.stem(image())))[-2:] == [(0, "stem.2"), (0, "stem")]


def test_a_wrapper_made_for_export_does_not_rename_the_model(tool, record):
    model = seeded()
    wrapper = Apply(model)
    assert (0, "stem.0") in tool.names(record(lambda: (wrapper, model(image()))))


@pytest.mark.parametrize("call", [Counter.__call__, Counter.forward])
def test_each_step_of_generation_is_a_run(tool, record, call):
    model = seeded(Counter)
    names = tool.names(record(lambda: model.generate(3, call)))
    assert names == [
        (run, name) for run in range(3) for name in ("<input>:token", "embed", "head", "<model>")
    ]


def test_the_roots_own_code_is_blamed_when_forward_is_called_directly(judge):
    model = seeded(Counter)

    class Shifted(Counter):
        def forward(self, token):
            return self.head(self.embed(token + 1))

    port, token = seeded(Shifted), torch.tensor([1, 2])
    assert faults(judge(lambda: model.forward(token), lambda: port.forward(token))) == [("", "argument")]


def test_building_loading_and_printing_are_not_recorded(tool, record):
    state = seeded(nn.Linear, 2, 2).state_dict()

    def program():
        model = nn.Linear(2, 2).double()
        model.load_state_dict(state)
        str(nn.Softmax(-1)(model(torch.ones(2, dtype=torch.float64))))

    operators = tool.show(record(program), "--operators")["operators"]
    assert [(op["run"], op["op"]) for op in operators] == [
        (None, "aten::ones"),
        (0, "aten::linear"),
        (None, "aten::softmax"),
    ]


def test_several_models_are_named_in_findings(judge):
    first, second = seeded(), seeded(nn.Linear, 5, 2)
    changed = seeded(nn.Linear, 5, 2)
    changed.bias.data += 1
    (finding,) = judge(lambda: second(first(image())), lambda: changed(first(image())))["findings"]
    assert (finding["model"], finding["module"], finding["run"], finding["cause"]) == (
        "Linear",
        "",
        1,
        "weights",
    )


def test_recording_keeps_the_fast_path_and_its_bits(tool, record):
    layer = seeded(lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True))
    x, results = ramp((2, 5, 16)), []
    trace = record(lambda: results.append(layer(x)))
    with torch.no_grad():
        assert torch.equal(results[0], layer(x))
    assert "aten::_transformer_encoder_layer_fwd" in [
        op["op"] for op in tool.show(trace, "--operators")["operators"]
    ]


def test_an_exception_passes_through_and_recording_goes_on(tool, record):
    model = seeded()

    def program():
        with pytest.raises(RuntimeError):
            model(torch.ones(1))
        model(image())

    report = tool.compare(record(program), record(lambda: model(image())))
    assert (report["verdict"], report["outputs"][0]["run"]) == ("match", 1)


def test_record_refuses_to_overwrite_or_nest(tmp_path):
    import layerdiff

    with layerdiff.record(tmp_path / "a"), pytest.raises(layerdiff.RecordingError, match="already recording"):
        layerdiff.record(tmp_path / "b").__enter__()
    with pytest.raises(layerdiff.RecordingError, match="force=True"):
        layerdiff.record(tmp_path / "a").__enter__()
    with pytest.raises(layerdiff.RecordingError, match="not a run"):
        layerdiff.record(tmp_path / "a", runs="first", force=True).__enter__()
    (old,) = (tmp_path / "a").glob("process-*/events.chunk")
    with layerdiff.record(tmp_path / "a", force=True):
        torch.ones(1)
    assert list((tmp_path / "a").glob("process-*/events.chunk")) == [old]


def test_run_records_an_unedited_script_and_keeps_its_sitecustomize(tool, record, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customised')")
    (tmp_path / "infer.py").write_text(
        "import torch, networks, torchscript\n"
        "model = networks.seeded()\n"
        "torch.jit.trace(model, networks.image(5))\n"
        "with torch.inference_mode():\n"
        "    print(model.forward(networks.image()).tolist())\n"
    )
    options = {"env": {"PYTHONPATH": f"{tmp_path}:{TESTS}"}}
    output = tool.record(tmp_path / "ref", sys.executable, tmp_path / "infer.py", **options)
    assert output == succeed(sys.executable, tmp_path / "infer.py", **options).stdout
    assert output.startswith("customised\n")
    model = seeded()
    block = record(lambda: model(image()))
    assert tool.names(tmp_path / "ref") == tool.names(block)
    assert_full_match(tool.compare(tmp_path / "ref", block))

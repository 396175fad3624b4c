"""export, --repro, and the Python functions that read and compare."""

import sys

import layerdiff
import networks
import numpy
import pytest
import safetensors.torch
import torch
from product import BUILD, assert_full_match, execute, faults, succeed
from sample_tensors import DTYPES, NUMPY_DTYPES, assert_same_bits, awkward, bits, normal, of_dtypes, read_all
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support")

PACKAGE = BUILD / "lib" / "layerdiff" / "python"
HOSTILE_NAMES = [
    "../x",
    "/tmp/x",
    "<script>alert(1)</script>",
    "\x1b[31mred",
    "..",
    "x",
    '"""\nraise SystemExit(9)\n"""',
]


class Holder(nn.Module):
    def __init__(self, tensors):
        super().__init__()
        self.linear = nn.Linear(2, 2)
        self.tensors = tensors

    def forward(self, x):
        self.linear(x)
        return self.tensors


def outputs_of(record, tensors):
    """A trace whose model returned them, and their names there."""
    model = Holder(tensors)
    return record(lambda: model(torch.ones(2))), {
        f"<model>:{name}": tensor for name, tensor in tensors.items()
    }


def test_open_gives_every_dtype_bit_for_bit(record):
    trace, tensors = outputs_of(record, of_dtypes(DTYPES) | awkward())
    opened = layerdiff.open(trace)
    assert_same_bits({name: opened.torch(name) for name in tensors}, tensors)
    for name in NUMPY_DTYPES:
        assert bits(torch.from_numpy(opened[f"<model>:{name}"])) == bits(tensors[f"<model>:{name}"])
    for name in set(DTYPES) - set(NUMPY_DTYPES):
        wide = torch.complex64 if name == "complex32" else torch.float32
        numpy.testing.assert_array_equal(
            opened[f"<model>:{name}"], tensors[f"<model>:{name}"].to(wide), strict=True
        )
    info = opened.info("<model>:permuted")
    assert (info.shape, info.strides, info.dtype, info.device, info.run) == (
        (6, 4, 5),
        (1, 30, 6),
        "float32",
        "cpu",
        0,
    )


def test_numpy_reads_an_exported_npy_bit_for_bit(tool, record, tmp_path):
    tensors = of_dtypes(NUMPY_DTYPES) | awkward()
    trace, _ = outputs_of(record, tensors | of_dtypes(["bfloat16"]))
    finished = succeed(tool.executable, "export", trace, "<model>", "-o", f"{tmp_path}/each/")
    exported = {
        path.stem.removeprefix("model__"): torch.from_numpy(numpy.load(path))
        for path in (tmp_path / "each").iterdir()
    }
    assert "bfloat16" in finished.stderr
    torch.testing.assert_close(
        exported.pop("bfloat16"), of_dtypes(["bfloat16"])["bfloat16"].float(), rtol=0, atol=0, equal_nan=True
    )
    assert_same_bits(exported, tensors)


def test_safetensors_reads_an_export_bit_for_bit(tool, record, tmp_path):
    lacking = ["complex32", "complex128"]
    trace, tensors = outputs_of(record, of_dtypes(name for name in DTYPES if name not in lacking) | awkward())
    succeed(tool.executable, "export", trace, "<model>", "-o", tmp_path / "all.safetensors")
    with safetensors.safe_open(tmp_path / "all.safetensors", "pt") as file:
        assert_same_bits({name: file.get_tensor(name) for name in file.keys()}, tensors)  # noqa: SIM118
    finished = tool("export", outputs_of(record, of_dtypes(lacking))[0], "-o", tmp_path / "all.safetensors")
    assert (finished.returncode, "safetensors lacks" in finished.stderr) == (2, True)
    assert_same_bits(read_all(tmp_path / "all.safetensors"), tensors)


def test_numpy_reads_exported_text_exactly(tool, record, tmp_path):
    trace, tensors = outputs_of(record, of_dtypes(NUMPY_DTYPES))
    for name, tensor in tensors.items():
        succeed(tool.executable, "export", trace, name, "-o", tmp_path / "x.txt")
        values = tensor.numpy()
        numpy.testing.assert_array_equal(
            numpy.loadtxt(tmp_path / "x.txt", values.dtype).reshape(values.shape), values
        )
        numpy.testing.assert_array_equal(layerdiff.open(tmp_path / "x.txt")["x"], values)


@pytest.fixture
def two_runs(record):
    model = networks.seeded()
    with torch.no_grad():
        outputs = [model(networks.image(phase)) for phase in (0, 1)]
    return record(lambda: [model(networks.image(phase)) for phase in (0, 1)]), outputs


def test_export_takes_runs_slices_and_whole_traces(tool, two_runs, tmp_path):
    trace, outputs = two_runs
    file = tmp_path / "x.npy"
    assert "first of 2" in succeed(tool.executable, "export", trace, "head", "-o", file).stderr
    numpy.testing.assert_array_equal(numpy.load(file), outputs[0])
    for selection in (["head[1,2:]", "--run", "1"], ["head#2[1,2:]"]):
        succeed(tool.executable, "export", trace, *selection, "-o", file)
        numpy.testing.assert_array_equal(numpy.load(file), outputs[1][1, 2:])
    for everything in (f"{tmp_path}/all/", tmp_path / "all.safetensors"):
        succeed(tool.executable, "export", trace, "-o", everything)
        report = tool.compare(trace, everything, "--atol", "0")
        assert_full_match(report)
        unread = [name for name in layerdiff.open(trace) if name.endswith("num_batches_tracked")]
        assert report["coverage"]["compared"] == len(layerdiff.open(trace)) - len(unread)
    for arguments, cause in (
        (["haed", "-o", file], "did you mean 'head'"),
        (["head", "--run", "2", "-o", file], "no run 2"),
        (["-o", file], "holds one tensor"),
        (["head", "-o", tmp_path / "x.png"], ".npy, .safetensors"),
    ):
        finished = tool("export", trace, *arguments)
        assert (finished.returncode, cause in finished.stderr) == (2, True), finished.stderr


def test_open_finds_tensors_by_name_and_run(two_runs):
    trace, outputs = two_runs
    with layerdiff.open(trace) as opened:
        numpy.testing.assert_array_equal(opened["<output>"], outputs[0])
        numpy.testing.assert_array_equal(opened.numpy("head", run=1), outputs[1])
        numpy.testing.assert_array_equal(opened["<input>"], networks.image())
        assert "stem.0.weight" in opened and "mix#4" in opened and "mix#5" not in opened
        with pytest.raises(KeyError, match="did you mean 'head'"):
            opened["haed"]
    with pytest.raises(ValueError, match="closed"):
        opened["head"]
    with pytest.raises(layerdiff.ReadError, match="does not exist"):
        layerdiff.open(trace / "missing")


def test_open_reads_only_what_is_asked_for(tmp_path):
    damaged, whole = numpy.random.default_rng(0).random((2, 5000))
    with layerdiff.record(tmp_path) as trace:
        layerdiff.add("damaged", damaged)
        layerdiff.add("whole", whole)
    chunk = max(trace.glob("*/tensors-1.chunk"), key=lambda path: path.stat().st_size)
    chunk.write_bytes(chunk.read_bytes()[:100] + b"damage" + chunk.read_bytes()[106:])
    opened = layerdiff.open(trace)
    numpy.testing.assert_array_equal(opened["whole"], whole)
    with pytest.raises(layerdiff.ReadError):
        opened["damaged"]


WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
import layerdiff, numpy
x = numpy.arange(6.0).reshape(2, 3)
layerdiff.add("outside", x)
for name, last in (("a", x.T), ("b", x.T), ("c", x.T + 1)):
    with layerdiff.record(name):
        layerdiff.add("step", x)
        layerdiff.add("step", last)
assert list(layerdiff.open("a")) == ["step", "step#2"]
assert (layerdiff.open("a")["step#2"] == x.T).all()
layerdiff.assert_match("a", "b")
print(layerdiff.compare("a", "c").findings[0].module)
"""


def test_arrays_are_added_read_and_compared_without_torch(tool, tmp_path):
    assert (
        succeed(sys.executable, "-c", WITHOUT_TORCH, cwd=tmp_path, env={"PYTHONPATH": PACKAGE}).stdout
        == "step#2\n"
    )
    script = "import layerdiff; layerdiff.add('x', [1.5, 2])"
    tool.record(tmp_path / "run", sys.executable, "-c", script, env={"PYTHONPATH": PACKAGE})
    assert layerdiff.open(tmp_path / "run")["x"].tolist() == [1.5, 2]


def test_added_arrays_are_compared_beside_a_model(judge, record):
    model = networks.seeded()

    def program(offset):
        return lambda: layerdiff.add("boxes", model(networks.image()).numpy() + offset)

    assert_full_match(judge(program(0), program(0)))
    assert faults(judge(program(0), program(1))) == [("boxes", "unknown")]
    tensors = of_dtypes(DTYPES) | awkward()
    assert_same_bits(read_all(record(lambda: [layerdiff.add(*item) for item in tensors.items()])), tensors)
    with pytest.raises(TypeError, match="numbers"):
        record(lambda: layerdiff.add("words", ["a"]))


@pytest.fixture
def wrong_eps(record):
    model, port = networks.seeded(), networks.seeded()
    port.blocks[1].norm.eps = 0.1
    return record(lambda: model(networks.image())), record(lambda: port(networks.image()))


def test_compare_and_assert_match_from_python(tool, wrong_eps):
    reference, candidate = wrong_eps
    report = layerdiff.compare(reference, candidate)
    assert not report and report == tool.compare(reference, candidate)
    assert [(finding.module, finding.cause) for finding in report.findings] == [("blocks.1.norm", "argument")]
    with pytest.raises(AssertionError, match=r"(?s)DIVERGED.*blocks\.1\.norm.*eps is 0\.1"):
        layerdiff.assert_match(reference, candidate)
    with pytest.raises(AssertionError, match=r"(?s)INCONCLUSIVE.*does not exist"):
        layerdiff.assert_match(reference, candidate / "missing")
    assert (
        layerdiff.assert_match(layerdiff.open(reference), candidate, allow="argument").warnings[0].cause
        == "argument"
    )
    with pytest.raises(ValueError, match="nonsense"):
        layerdiff.compare(reference, candidate, allow="nonsense")


def run_repro(directory, monkeypatch, capsys):
    """Returns each line's relative error. Runs here, to spare importing torch."""
    monkeypatch.setattr(sys, "argv", ["repro.py"])
    capsys.readouterr()
    script = directory / "repro.py"
    exec(script.read_text(), {"__file__": str(script)})
    return [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[-3:]]


def test_the_repro_runs_without_layerdiff(tool, wrong_eps, tmp_path):
    report = tool.compare(*wrong_eps, "--repro", tmp_path / "repro")
    moved = (tmp_path / "repro").rename(tmp_path / "moved")
    assert execute(sys.executable, "-I", "-c", "import layerdiff").returncode != 0
    lines = succeed(sys.executable, "-I", moved / "repro.py").stdout.splitlines()
    (layer,) = (layer for layer in report["layers"] if layer["module"] == "blocks.1.norm")
    assert "eps is 0.1" in lines[0]
    assert f"max abs {layer['max_abs']:.3e} at {layer['worst']['index']}" in lines[2]
    assert "max abs 0.000e+00" in lines[4]
    assert (moved / "tensors" / "reference.blocks.1.norm.running_var.npy").exists()

    tool.compare(*wrong_eps, "--atol", "1e-4", "--repro", tmp_path / "by-tolerance")
    assert "blocks.1.norm.running_var" in (tmp_path / "by-tolerance" / "repro.py").read_text()

    (tmp_path / "repro.py").write_text("mine")
    assert tool("compare", *wrong_eps, "--repro", tmp_path).returncode == 2
    assert (tmp_path / "repro.py").read_text() == "mine"
    assert (
        "nothing is at fault"
        in tool("compare", wrong_eps[0], wrong_eps[0], "--repro", tmp_path / "none").stderr
    )


class Between(nn.Module):
    def __init__(self, middle, dtype):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last, self.middle = (
            nn.Linear(8, 8, dtype=dtype),
            nn.Linear(8, 8, dtype=dtype),
            middle,
        )

    def forward(self, x):
        return self.last(self.middle(self.first(x)))


def patched(x):
    result = torch.zeros(x.shape, dtype=x.dtype)
    result[..., :4] = x[..., 4:]
    result[..., 4:] += x[..., :4]
    return result


@pytest.mark.parametrize(
    ("theirs", "mine", "dtype"),
    [
        (nn.GELU(), nn.GELU("tanh"), torch.float32),
        (torch.relu_, torch.tanh, torch.bfloat16),
        (lambda x: x.transpose(0, 1).reshape(x.shape), lambda x: x, torch.float32),
        (lambda x: torch.cat([-x[..., 4:], x[..., :4]], -1), patched, torch.float32),
        (
            lambda x: x.masked_fill(x < 0, -torch.inf).softmax(-1).nan_to_num(),
            lambda x: x.sort(-1)[0] / 3,
            torch.float64,
        ),
    ],
)
def test_the_repro_computes_what_was_recorded(judge, tmp_path, monkeypatch, capsys, theirs, mine, dtype):
    reference, candidate, x = Between(theirs, dtype), Between(mine, dtype), normal(3, 5, 8).to(dtype)
    assert (
        judge(lambda: reference(x), lambda: candidate(x), "--repro", tmp_path / "repro")["verdict"]
        == "diverged"
    )
    recorded_error, replayed_error, residual = run_repro(tmp_path / "repro", monkeypatch, capsys)
    assert (recorded_error > 1e-5, replayed_error, residual) == (True, recorded_error, 0)


def test_names_stay_text_in_file_names_and_in_the_script(tool, record, tmp_path, monkeypatch, capsys):
    def recorded(eps):
        model = nn.Sequential()
        model._modules.update(
            {name: nn.LayerNorm(4, eps if "raise" in name else 1e-5) for name in HOSTILE_NAMES}
        )
        return record(lambda: model(normal(2, 4)))

    reference, candidate, out = recorded(1e-5), recorded(0.5), tmp_path / "deep" / "out"
    succeed(tool.executable, "export", reference, "-o", f"{out}/each/")
    assert len(list((out / "each").iterdir())) == len(layerdiff.open(reference))
    tool.compare(reference, candidate, "--repro", out / "repro")
    assert run_repro(out / "repro", monkeypatch, capsys)[0] > 0.1
    assert sorted(path.name for path in out.parent.glob("*/*")) == ["each", "repro"]
    assert all(set(path.name) <= set("abcdefghijklmnopqrstuvwxyzSE0123456789._-+") for path in out.rglob("*"))


ODD_NAMES = [
    "<output>",
    "<model>",
    "a",
    "a#2",
    "a:b",
    "x[0]",
    "层",
    "é",
    "\u202eabc",
    "with space",
    "nul\0a",
    "nul\0b",
]


@pytest.mark.filterwarnings("ignore")
def test_every_name_that_open_lists_opens(record, tmp_path):
    odd = {name: torch.full([2], index) for index, name in enumerate(ODD_NAMES)}
    special = {"sparse": torch.eye(2).to_sparse(), "meta": torch.ones(2, device="meta")}
    narrow = {
        str(dtype): torch.ones(2).to(dtype) for dtype in (torch.complex32, torch.float8_e5m2, torch.bfloat16)
    }
    torch.save(odd | special | narrow | {"": torch.ones(1), "array": numpy.ones(2)}, tmp_path / "odd.pt")
    model = torch.nn.Sequential(networks.seeded(), networks.Apply(lambda y: odd | narrow | special))
    model.unused = networks.Apply(None)
    model.unused.forward = lambda given: given
    model.unused.register_buffer("never_read", torch.ones(300_000))
    trace = record(lambda: [model(networks.image(phase)) for phase in (0, 1)])
    for path in (tmp_path / "odd.pt", trace):
        with layerdiff.open(path) as tensors:
            assert len(dict(tensors)) == len(tensors) > len(odd)
            for name in tensors:
                assert name in tensors and tensors.info(name).name == name
                assert tensors.torch(name).shape == tensors[name].shape
    with layerdiff.open(tmp_path / "odd.pt") as tensors:
        assert [tensors[name][0] for name in ODD_NAMES[:-2]] == list(range(len(ODD_NAMES) - 2))
        with pytest.raises(layerdiff.ReadError, match="sparse"):
            tensors["sparse"]


def test_a_tensor_that_cannot_be_read_is_refused_with_the_reason(tool, tmp_path):
    torch.save({"a": torch.ones(2), "b": torch.eye(2).to_sparse()}, tmp_path / "odd.pt")
    for command in (["show"], ["export", "-o", tmp_path / "all.safetensors"]):
        finished = tool(command[0], tmp_path / "odd.pt", *command[1:])
        assert finished.returncode != 0 and "it is a sparse" in finished.stderr


def test_names_beyond_ascii_survive_export(tool, record, tmp_path):
    names = ["层", "卷积", "größe", "слой" * 40]
    model = torch.nn.Sequential()
    for name in names:
        model.add_module(name, torch.nn.Linear(2, 2))
    trace = record(lambda: model(torch.ones(2)))
    for target in (f"{tmp_path}/each/", tmp_path / "all.safetensors"):
        succeed(tool.executable, "export", trace, "-o", target)
    assert set(names) <= set(safetensors.torch.load_file(tmp_path / "all.safetensors"))
    assert {*names[:3], "слой" * 25, "层.weight"} <= {path.stem for path in (tmp_path / "each").iterdir()}
    for path in (tmp_path / "each").glob("слой*"):
        path.unlink()  # a file's name is cut at 200 bytes
    assert tool.compare(trace, tmp_path / "each")["verdict"] == "match"

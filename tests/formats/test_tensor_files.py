"""Binary tensor files from their real writers, and how they are paired and judged."""

import os
import pickle
import random
import warnings
import zipfile

import layerdiff
import networks
import numpy
import pytest
import safetensors.torch
import torch
import torch.utils.serialization
from product import SCENARIOS, assert_full_match, faults, succeed
from sample_tensors import (
    DTYPES,
    FLOAT8_DTYPES,
    NUMPY_DTYPES,
    assert_same_bits,
    awkward,
    normal,
    of_dtypes,
    read_all,
)

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support")


def save_each(directory, tensors):
    directory.mkdir(exist_ok=True)
    for name, tensor in tensors.items():
        numpy.save(directory / f"{name}.npy", tensor.resolve_conj().numpy())
    return directory


def test_numpy_files_are_read_bit_for_bit(tmp_path):
    tensors = of_dtypes(NUMPY_DTYPES) | awkward()
    arrays = {name: tensor.resolve_conj().numpy() for name, tensor in tensors.items()}
    assert_same_bits(read_all(save_each(tmp_path / "each", tensors)), tensors)
    numpy.savez(tmp_path / "plain.npz", **arrays)
    foreign = {name: array.astype(array.dtype.newbyteorder(">"), order="F") for name, array in arrays.items()}
    numpy.savez_compressed(tmp_path / "foreign.npz", **foreign)
    for archive in ("plain.npz", "foreign.npz"):
        assert_same_bits(read_all(tmp_path / archive), tensors)


def test_safetensors_are_read_bit_for_bit(tmp_path):
    tensors = of_dtypes([*NUMPY_DTYPES[:-1], "bfloat16", *FLOAT8_DTYPES])
    tensors |= {"scalar": torch.tensor(2.5), "empty": torch.zeros(2, 0)}
    safetensors.torch.save_file(tensors, tmp_path / "all.safetensors", metadata={"format": "pt"})
    assert_same_bits(read_all(tmp_path / "all.safetensors"), tensors)


@pytest.mark.parametrize("protocol", [1, 2, 5])
@pytest.mark.parametrize("is_zip", [True, False])
def test_torch_save_is_read_bit_for_bit(tmp_path, protocol, is_zip):
    tensors = of_dtypes(DTYPES) | awkward()
    torch.save(tensors, tmp_path / "all.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    assert_same_bits(read_all(tmp_path / "all.pt"), tensors)


def test_torch_save_with_no_checksums_is_read(tmp_path):
    tensors = of_dtypes(DTYPES)
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        torch.save(tensors, tmp_path / "all.pt")
    assert {entry.CRC for entry in zipfile.ZipFile(tmp_path / "all.pt").infolist()} == {0}
    assert_same_bits(read_all(tmp_path / "all.pt"), tensors)


def test_what_holds_no_readable_tensors_is_refused_with_the_reason(tool, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.export.save(
            torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2),)), tmp_path / "model.pt2"
        )
    torch.save({"a": torch.ones(2)}, tmp_path / "text.pt", pickle_protocol=0)
    for name, reason in [
        ("model.pt2", "a .pt2 archive, which holds a program"),
        ("text.pt", "pickle protocol 0"),
    ]:
        assert reason in tool.compare(tmp_path / name, tmp_path / name)["doubts"][0]


def test_nested_objects_and_whole_models_give_dotted_names(tmp_path):
    model, x = networks.seeded(), normal(2, 3)
    loop = {"x": torch.nn.Parameter(x), "step": 7, "pair": (x, [x]), 3: x}
    loop["itself"] = loop
    torch.save(loop, tmp_path / "nested.pt")
    assert list(layerdiff.open(tmp_path / "nested.pt")) == ["x", "pair.0", "pair.1.0", "3"]
    torch.save(model, tmp_path / "whole.pt")
    torch.save(model.state_dict(), tmp_path / "state.pth")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.script(model).save(tmp_path / "scripted.pt")
    for file in ("whole.pt", "state.pth", "scripted.pt"):
        assert_same_bits(read_all(tmp_path / file), model.state_dict())


def test_what_cpp_saves_is_read_bit_for_bit(tmp_path):
    tensors = (
        of_dtypes(["bool", "uint8", "int16", "int64", "float16", "bfloat16", "float64", "complex64"])
        | awkward()
    )
    torch.save(tensors, tmp_path / "all.pt")
    succeed(SCENARIOS, "dump", f"tensors={tmp_path}/all.pt", f"out={tmp_path}", "save")
    assert_same_bits(read_all(tmp_path / "saved"), tensors)
    assert_same_bits(
        read_all(tmp_path / "vector.pt"), {str(i): tensors[name] for i, name in enumerate(sorted(tensors))}
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert_same_bits(
            read_all(tmp_path / "module.pt"), torch.jit.load(tmp_path / "module.pt").state_dict()
        )


class MakesDirectory:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_pickled_code_is_never_run(tool, tmp_path):
    code = MakesDirectory(tmp_path / "made")
    torch.save(code, tmp_path / "alone.pt")
    torch.save({"x": normal(3), "code": code}, tmp_path / "beside.pt")
    numpy.save(tmp_path / "objects.npy", numpy.array([code]), allow_pickle=True)
    (tmp_path / "plain.pt").write_bytes(pickle.dumps(code))
    for file, cause in (("alone.pt", "mkdir"), ("objects.npy", "pickled"), ("plain.pt", "plain pickle")):
        finished = tool("compare", tmp_path / file, tmp_path / file)
        assert (finished.returncode, cause in finished.stderr) == (2, True), finished.stderr
    report = tool.compare(tmp_path / "beside.pt", tmp_path / "beside.pt")
    assert any("mkdir, which was not made" in note for note in report["notes"])
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("odd", [lambda: normal(3, 3).to_sparse(), lambda: numpy.ones(3)])
def test_a_tensor_that_cannot_be_read_forbids_a_match(tool, tmp_path, odd):
    torch.save({"fine": normal(3), "odd": odd()}, tmp_path / "a.pt")
    report = tool.compare(tmp_path / "a.pt", tmp_path / "a.pt")
    assert (report["verdict"], report["coverage"]["compared"]) == ("inconclusive", 1)
    assert "cannot read odd in" in report["doubts"][0]


def test_damaged_files_give_errors_and_no_crash(tmp_path):
    tensors = {"a": normal(4, 5).t(), "b": torch.arange(6)}
    numpy.save(tmp_path / "x.npy", tensors["a"].numpy())
    numpy.savez_compressed(tmp_path / "x.npz", **tensors)
    safetensors.torch.save_file({"b": tensors["b"]}, tmp_path / "x.safetensors")
    torch.save(tensors, tmp_path / "x.pt")
    torch.save(tensors, tmp_path / "x.pth", _use_new_zipfile_serialization=False)
    chance = random.Random(0)
    for path in sorted(tmp_path.iterdir()):
        whole = path.read_bytes()
        for size in chance.sample(range(len(whole)), 40):
            path.write_bytes(whole[:size])
            with pytest.raises(layerdiff.ReadError, match=path.name):
                read_all(path)
        refused = 0
        for _ in range(300):
            damaged = bytearray(whole)
            damaged[chance.randrange(len(whole))] = chance.randrange(256)
            path.write_bytes(damaged)
            try:
                read_all(path)
            except layerdiff.ReadError:
                refused += 1
        assert refused > 30, path.name


def test_sizes_past_the_limits_are_refused(tool, tmp_path):
    torch.save(torch.zeros(1).expand(2**40), tmp_path / "huge.pt")
    with open(tmp_path / "huge.txt", "w") as text:
        text.write("1.5\n" * 2000)
        text.truncate(2**31)
    shared = [normal(1)]
    for _ in range(40):
        shared = [shared, shared]
    torch.save(shared, tmp_path / "repeats.pt")
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("readme", "text")
    (tmp_path / "raw.bin").write_bytes(normal(100).numpy().tobytes())
    causes = {
        "huge.pt": "memory",
        "huge.txt": "1 GiB",
        "repeats.pt": "200,000",
        "other.zip": "no tensor",
        "raw.bin": "raw bytes",
    }
    for file, cause in causes.items():
        report = tool.compare(tmp_path / file, tmp_path / file)
        assert (report["verdict"], cause in report["doubts"][0]) == ("inconclusive", True), report["doubts"]


def test_tensors_are_paired_by_name_across_formats(tool, tmp_path):
    tensors = {"layer1.0.conv1": normal(2, 3), "layer2": normal(4), "layer10": normal(5)}
    safetensors.torch.save_file(tensors, tmp_path / "reference.safetensors")
    mine = save_each(tmp_path / "mine", {"layer1_0_conv1": tensors["layer1.0.conv1"] + 9e-5})
    torch.save(tensors["layer2"].double(), mine / "layer2.pt")
    numpy.savetxt(mine / "layer10", tensors["layer10"])
    (mine / "README.md").write_text("Dumps of the port\n")
    report = tool.compare(tmp_path / "reference.safetensors", mine)
    assert_full_match(report)
    assert [layer["module"] for layer in report["layers"]] == list(tensors)
    assert all(
        any(part in note for note in report["notes"]) for part in ("1e-4", "README.md", "layer1_0_conv1")
    )
    assert faults(tool.compare(tmp_path / "reference.safetensors", mine, "--atol", "1e-5")) == [
        ("layer1.0.conv1", "unknown")
    ]


def test_a_name_with_no_counterpart_forbids_a_match(tool, tmp_path):
    both = save_each(tmp_path / "both", {"conv1": normal(3), "conv2": normal(3)})
    one = save_each(tmp_path / "one", {"conv1": normal(3)})
    other = save_each(tmp_path / "other", {"conv2": normal(3)})
    for reference, candidate in ((both, one), (one, both), (one, other)):
        report = tool.compare(reference, candidate)
        assert report["verdict"] == "inconclusive"
        assert "nothing named conv2" in " ".join(report["doubts"])
    assert [layer["module"] for layer in tool.compare(both, one)["coverage"]["missing"]] == ["conv2"]
    assert_full_match(tool.compare(one / "conv1.npy", other / "conv2.npy"))
    (tmp_path / "names").write_text("conv1 = conv2\n")
    assert_full_match(tool.compare(one, other, "--map", tmp_path / "names"))


X = normal(1, 3, 4, 5)


@pytest.mark.parametrize(
    ("reference", "candidate", "cause"),
    [
        (X, X[0], None),
        (X.where(X > 0, torch.nan), X.where(X > 0, torch.nan), None),
        (X, X + 2e-4, "unknown"),
        (X, X.reshape(3, 20), "unknown"),
        (X, X[:, :2], "unknown"),
        (X, X.to(torch.complex64), "unknown"),
        (X, X.permute(0, 2, 3, 1), "layout"),
        (X, X.permute(0, 2, 3, 1).reshape(X.shape), "layout"),
        (X, X.where(X < 1, torch.inf), "non-finite"),
        (torch.tensor([2**60]), torch.tensor([2**60 + 1]), "unknown"),
    ],
)
def test_each_kind_of_difference_is_named(tool, tmp_path, reference, candidate, cause):
    save_each(tmp_path, {"a": reference, "b": candidate})
    report = tool.compare(tmp_path / "a.npy", tmp_path / "b.npy")
    assert (faults(report), report["doubts"]) == ([("a", cause)] if cause else [], [])


def test_dumps_are_compared_with_a_trace(tool, record, tmp_path):
    model, image = networks.seeded(), networks.image()
    trace = record(lambda: (model(networks.image(1)), model(image)))
    with torch.no_grad():
        dumps = {
            "input": image,
            "stem_0": model.stem[0](image),
            "stem": model.stem(image),
            "output": model(image),
        }
    directory = save_each(tmp_path / "dumps", dumps | {"head.weight": model.head.weight.detach()})
    report = tool.compare(trace, directory)
    assert_full_match(report)
    assert [(layer["module"], layer["run"]) for layer in report["layers"]][:4] == [
        ("<input>", 1),
        ("stem.0", 1),
        ("stem", 1),
        ("", 1),
    ]
    assert_full_match(tool.compare(directory, trace))
    assert_full_match(tool.compare(trace, (directory / "output.npy").rename(tmp_path / "logits.npy")))

    save_each(directory, {"stem": dumps["stem"] + 0.01, "output": dumps["output"] + 0.01, "stem_9": image})
    report = tool.compare(trace, directory)
    assert faults(report) == [("stem", "unknown")]
    assert report["findings"][0]["layers"] == ["stem", ""]
    assert "nothing named stem_9" in report["doubts"][0]


@pytest.mark.parametrize("exchanged", [False, True])
def test_a_lone_file_finds_its_output_or_names_the_choice(tool, record, tmp_path, exchanged):
    x = normal(2, 3)
    outputs = {"wide": x.exp(), "tall": x.t().sin().contiguous(), "sum": x.sum(0), "mean": x.mean(0)}
    model = networks.Apply(lambda _: {name: value + 0 for name, value in outputs.items()})
    trace = record(lambda: model(x))

    def report_on(file, name):
        numpy.save(tmp_path / file, outputs[name].numpy())
        return tool.compare(*(trace, tmp_path / file)[:: -1 if exchanged else 1])

    assert [report_on("dump.npy", name)["verdict"] for name in ("wide", "tall")] == ["match", "match"]
    (doubt,) = report_on("dump.npy", "mean")["doubts"]
    assert "<model>:sum [3], <model>:mean [3]" in doubt and "output_wide.npy" in doubt
    assert [report_on("output_mean.npy", name)["verdict"] for name in ("mean", "sum")] == [
        "match",
        "diverged",
    ]

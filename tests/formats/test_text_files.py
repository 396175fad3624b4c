"""Tensors as text, from NumPy, PyTorch and C++ themselves, and as people then edit it."""

import contextlib
import random

import layerdiff
import numpy
import pytest
import torch
from product import SCENARIOS, assert_full_match, faults, succeed
from sample_tensors import normal


def dumped_by_cpp(directory, tensors, *forms):
    torch.save(tensors, directory / "all.pt")
    succeed(SCENARIOS, "dump", f"tensors={directory}/all.pt", f"out={directory}", *forms)
    return directory


def printable_tensors():
    """Together they take every path of both printers."""
    special = normal(3, 4)
    special[0, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    scales = torch.tensor([1e-6, 1e-2, 1, 1e3, 1e7, 1e20]).view(2, 3, 1, 1)
    tensors = {
        "scalar": torch.tensor(-1.2345678),
        "vector": normal(7),
        "blocks": normal(3, 125),
        "five_dimensions": normal(2, 3, 2, 3, 13),
        "a_scale_each": (1 + normal(2, 3, 2, 23).abs()) * scales,
        "wide_range": normal(4, 20) * torch.logspace(-8, 8, 20),
        "special": special,
        "empty": torch.zeros(2, 0, 3),
        "zeros": torch.zeros(5, 50),
        "digits": torch.arange(300).view(2, 150) % 10,
        "negative_integers": -torch.arange(10, 250).view(2, 120),
        "large_integers": torch.arange(24).view(2, 12) * 12345678,
        "larger_integers": torch.arange(1, 25).view(2, 12) * 123456789012,
        "bool": normal(3, 50) > 0,
    }
    for power in range(-7, 9):
        tensors[f"vector{power + 7}"] = normal(5, seed=power + 7) * 10.0**power
        tensors[f"matrix{power + 7}"] = (1 + normal(2, 25).abs()) * (-1) ** power * 10.0**power
    return tensors | {
        name: (normal(3, 30) * 9).to(getattr(torch, name)) for name in ("half", "bfloat16", "double", "int8")
    }


def assert_read_to_printed_digits(tool, tensors, directory, atol=0):
    opened = layerdiff.open(directory)
    for name, tensor in tensors.items():
        largest = tensor.to(torch.cdouble).abs().nan_to_num(0, 0).max().item() if tensor.numel() else 0
        assert opened[name].shape == tensor.shape, name
        expected = tensor.detach().to(torch.cdouble if tensor.is_complex() else torch.double)
        numpy.testing.assert_allclose(
            opened[name], expected, rtol=0, atol=atol + 1e-3 * largest, err_msg=name
        )
    torch.save(tensors, directory.parent / "exact.pt")
    assert_full_match(tool.compare(directory.parent / "exact.pt", directory, "--atol", atol))


def test_savetxt_and_ofstream_agree_until_one_value_changes(tool, tmp_path):
    tensor = normal(1, 64, 176, 232) * 30
    numpy.savetxt(tmp_path / "python.txt", tensor.reshape(-1, 232), fmt="%.12e")
    numpy.save(tmp_path / "python.npy", tensor)
    streamed = dumped_by_cpp(tmp_path, {"cpp": tensor}, "stream") / "streamed" / "cpp.txt"
    report = tool.compare(tmp_path / "python.txt", streamed)
    assert_full_match(report)
    lines = streamed.read_text().split()
    max_abs = numpy.abs(numpy.array(lines, float) - tensor.double().flatten().numpy()).max()
    assert report["layers"][0]["max_abs"] == pytest.approx(max_abs, abs=1e-9)
    assert max_abs > 1e-4

    # Less than printing takes from the largest values.
    index = numpy.unravel_index(int(tensor.abs().argmin()), tensor.shape)
    position = numpy.ravel_multi_index(index, tensor.shape)
    lines[position] = f"{tensor[index] + 2e-4:g}"
    streamed.write_text("\n".join(lines))
    for reference, expected in (("python.npy", index), ("python.txt", divmod(position, 232))):
        report = tool.compare(tmp_path / reference, streamed)
        assert faults(report) == [("python", "unknown")]
        assert report["layers"][0]["worst"]["index"] == list(expected)
        assert report["findings"][0]["message"].startswith("1 of 2613248 values")


@pytest.mark.parametrize("label", ["", "layer 3 output: "])
def test_libtorch_printouts_are_read(tool, tmp_path, label):
    tensors = printable_tensors()
    printed = dumped_by_cpp(tmp_path, tensors, f"print={label}") / "printed"
    assert (
        "Columns" in (printed / "a_scale_each.txt").read_text()
        and " *\n" in (printed / "a_scale_each.txt").read_text()
    )
    assert_read_to_printed_digits(tool, tensors, printed)


def test_python_printouts_are_read(tool, tmp_path):
    tensors = printable_tensors()
    tensors |= {"parameter": torch.nn.Parameter(normal(2, 3)), "computed": normal(2, 3).requires_grad_() * 2}
    tensors["complex"] = torch.complex(normal(2, 3), normal(2, 3, seed=1))
    for form in ("tensor", "array", "list"):
        (tmp_path / form).mkdir()
        if form != "tensor":
            tensors = {
                name: tensor.detach()
                for name, tensor in tensors.items()
                if name not in ("empty", "scalar", "half", "bfloat16")
            }
        torch.set_printoptions(profile="full")
        for name, tensor in tensors.items():
            with open(tmp_path / form / f"{name}.txt", "w") as file, numpy.printoptions(threshold=10**6):
                print(
                    tensor if form == "tensor" else tensor.numpy() if form == "array" else tensor.tolist(),
                    file=file,
                )
        torch.set_printoptions(profile="default")
        # PyTorch prints 0.00021 as 0.0002.
        assert_read_to_printed_digits(tool, tensors, tmp_path / form, atol=5.1e-5)


TABLE = numpy.array([[1.53125e-7, -2.718281, 31415.93], [numpy.nan, numpy.inf, -numpy.inf]])
CLEAN = "1.53125e-07 -2.718281 31415.93\nnan inf -inf\n"
COMMAS = CLEAN.replace(" ", ",")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        "\n \n" + CLEAN.replace("\n", "  \n\n"),
        CLEAN.rstrip(),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("nan", "-nan").replace("e-07", "E-007"),
        CLEAN.replace("nan", "-nan(ind)").replace(" inf", " +Infinity"),
        CLEAN.replace("\n", " "),
        "# conv1, version 1.5\n" + CLEAN + "# end\n",
        "Output of layer1.0.conv1 [2, 3]\n\n" + CLEAN,
        "2 3\n" + CLEAN,
        "6\n" + CLEAN,
        "[2, 3]\n" + CLEAN,
        f"```\n{CLEAN}```\n",
        COMMAS,
        COMMAS.replace(",", ", ").replace("\n", ",\n"),
        "\ufeffa,b,c\r\n" + COMMAS + ",,\n",
        '"' + COMMAS.replace(",", '","').replace("\n", '"\n"').removesuffix('"'),
        ",0,1,2\n0," + COMMAS.replace("\nnan", "\n1,nan"),
        CLEAN.replace(" ", ";").replace(".", ","),
    ],
)
def test_text_as_people_save_it_reads_like_a_clean_file(tmp_path, text):
    (tmp_path / "x.txt").write_bytes(text.encode())
    numpy.testing.assert_array_equal(layerdiff.open(tmp_path / "x.txt")["x"].ravel(), TABLE.ravel())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1.5 2.5\n3.5 4.S\n", "line 2: '4.S' is not a number"),
        ("1.O 2.5\n3.5 4.5\n", "line 1: '1.O' is not a number"),
        ("logits: 1.5\n2.5\n", "line 1: 'logits:' is not a number"),
        ("1.5\n2.5\nlayer2\n3.5\n", "line 3: 'layer2' is not a number"),
        ("1.5,2.5\n3.5,,4.5\n", "line 2: a cell is empty"),
        ("1.5,2.5\n#DIV/0!,4.5\n", "line 2: '#DIV/0!' is not a number"),
        ("1.5\n1.#INF\n", "line 2: '1.#INF' is not a number"),
        ('1.5,"2,936.5"\n', "line 1: .* a comma may separate"),
        ("1.5,2.5\n3.5,2,936.5\n", "line 2: .* a comma may separate"),
        ("ids: 1 2\n3 4\n", "line 1: 'ids:' is not a number"),
        ("[1, 2]\n[3, 4]\n", "line 2: more values follow"),
        ("1,5 2,5\n", "line 1: .* a comma may separate two values or be part of one"),
        ("0,25\n-0,25\n", "line 2: .* a comma may separate"),
        ("1.5\n2.5\n...\n3.5\n", "line 3: '...' stands for values that were left out"),
        (str(normal(2000)), "line 1: '...' stands for values that were left out"),
        (str(normal(50, 50).numpy()), "line 1: '...' stands for values that were left out"),
        (f"{normal(2)}\n{normal(2)}\n", "line 2: more values follow the first tensor"),
        (str(normal(3, 2))[:-12], "line 3: the printout ends before its brackets close"),
        ("[[1.5, 2.5],\n [3.5]]", "line 2: a row has 1 items"),
        (" 1 2\n[ CPUFloatType{2,2} ]\n", "line 2: 2 of the values .* are missing"),
        (" 1\n[ CPUFloatType{1} ]\n 2\n[ CPUFloatType{1} ]\n", "line 4: a second tensor"),
        (" 1\n[ CPUComplexFloatType{1} ]\n", "only the real part"),
        ("(1,.,.) = \n 1 2\n", "lacks its last line"),
        ("# shape: [2,2]\n1.5 2.5\n", r"shape \[2,2\], and it has 2 values"),
        ("no numbers here\n", "no line of it holds numbers"),
        (CLEAN.encode("utf-16"), "UTF-16"),
    ],
)
def test_doubtful_text_is_refused_with_the_line_and_the_cause(tmp_path, text, cause):
    (tmp_path / "x.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(layerdiff.ReadError, match=f"x.txt: .*{cause}"):
        layerdiff.open(tmp_path / "x.txt")["x"]


def test_damaged_text_gives_an_error_or_at_most_one_other_value(tmp_path):
    tensor = 1 + normal(2, 2, 2, 11).abs()
    path = dumped_by_cpp(tmp_path, {"x": tensor}, "print") / "printed" / "x.txt"
    chance, read = random.Random(0), 0
    for whole in (path.read_text(), str(tensor)):
        for _ in range(500):
            at = chance.randrange(len(whole))
            path.write_text(whole[:at] + chance.choice(["", *"019 -.,*[]()\ne"]) + whole[at + 1 :])
            with contextlib.suppress(layerdiff.ReadError):
                values = layerdiff.open(path)["x"]
                read += 1
                assert (
                    values.size != tensor.numel()
                    or (abs(values.ravel() - tensor.numpy().ravel()) > 1e-4).sum() <= 1
                )
    assert 100 < read < 900


@pytest.mark.parametrize(
    ("reference_format", "candidate_format", "change", "verdict"),
    [
        ("%.18e", "%.3f", 0, "match"),
        ("%.18e", "%.4g", 0, "match"),
        ("%.4f", "%g", 0, "match"),
        ("%.18e", "%.3f", 2e-3, "diverged"),
        ("%.18e", "%.1f", 0, "inconclusive"),
        ("%.1f", "%.1f", 0, "inconclusive"),
        ("%.2g", "%.2g", 0, "inconclusive"),
        ("%.1f", "%.1f", 0.5, "diverged"),
    ],
)
def test_printed_precision_is_allowed_for_unless_it_is_too_coarse(
    tool, tmp_path, reference_format, candidate_format, change, verdict
):
    values = normal(200).double().numpy()
    numpy.savetxt(tmp_path / "a.txt", values, fmt=reference_format)
    values[77] += change
    numpy.savetxt(tmp_path / "b.txt", values, fmt=candidate_format)
    report = tool.compare(tmp_path / "a.txt", tmp_path / "b.txt")
    assert report["verdict"] == verdict
    if verdict == "inconclusive":
        assert "too few digits" in report["doubts"][0]
        assert_full_match(
            tool.compare(tmp_path / "a.txt", tmp_path / "b.txt", "--atol", report["doubts"][0].split()[-1])
        )


def test_short_numbers_are_not_mistaken_for_rounded_ones(tool, tmp_path):
    values = numpy.arange(40) / 4
    numpy.savetxt(tmp_path / "a.txt", values, fmt="%g")
    assert_full_match(tool.compare(tmp_path / "a.txt", tmp_path / "a.txt"))
    numpy.save(tmp_path / "b.npy", values + 1e-3)
    assert tool.compare(tmp_path / "a.txt", tmp_path / "b.npy")["verdict"] == "diverged"


def test_flat_text_takes_a_shape_only_where_that_is_safe(tool, tmp_path):
    values = normal(4, 6).numpy()
    numpy.save(tmp_path / "a.npy", values)

    def judged(rows):
        numpy.savetxt(tmp_path / "b.txt", rows)
        return tool.compare(tmp_path / "b.txt", tmp_path / "a.npy")

    assert judged(values.ravel())["layers"][0]["shape"] == [4, 6]
    assert_full_match(judged(values.reshape(3, 8)))
    assert "transpose" in judged(values.reshape(6, 4))["doubts"][0]
    assert "23 values" in judged(values.ravel()[1:])["doubts"][0]
    assert faults(judged(values.T.ravel())) == [("b", "layout")]

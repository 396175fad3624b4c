"""`show`: slices, two traces side by side, and mistyped names."""

import json
import random

import numpy as np
import pytest
import torch
from networks import Apply, image, ramp, seeded
from product import succeed
from torch import nn


@pytest.fixture
def holding(record):
    """A trace whose model returns a copy of this tensor."""
    return lambda tensor: record(lambda: Apply(torch.clone)(tensor))


@pytest.fixture
def shown(tool):
    return lambda *arguments: succeed(tool.executable, "show", *arguments).stdout


def random_subscript(chance, size):
    if chance.random() < 0.3:
        return str(chance.randrange(-size, size))
    start, stop = (chance.choice(["", chance.randint(-size - 2, size + 2)]) for _ in range(2))
    return f"{start}:{stop}" + chance.choice(["", "", ":2", ":-1", ":-3", ":99"])


def test_slices_are_numpys(tool, holding):
    tensor = ramp((4, 5, 3, 6)).contiguous(memory_format=torch.channels_last)
    trace, chance = holding(tensor), random.Random(0)
    texts = ["...", "..., 1", "1,...,2:", " -1 , 0 ,"]
    for _ in range(60):
        texts.append(
            ",".join(random_subscript(chance, size) for size in tensor.shape[: chance.randint(1, 4)])
        )
    for text in texts:
        wanted = eval(f"array[{text}]", {"array": tensor.numpy()})
        (got,) = tool.show(trace, f"<model>[{text}]")["tensors"]
        assert got["slice"] == {"shape": list(wanted.shape), "values": wanted.flatten().tolist()}, text
    assert got["strides"] == list(tensor.stride())


def test_values_print_alike_whatever_the_strides(shown, holding):
    tensor = torch.arange(48.0).view(1, 2, 3, 8) / 4
    texts = [
        shown(holding(form), "<model>[0,1,1:,1:]").split("\n\n")[1]
        for form in (tensor, tensor.contiguous(memory_format=torch.channels_last))
    ]
    assert texts[0] == texts[1]
    assert [line.split() for line in texts[0].splitlines()] == [
        ["[0,1,1,1]", "8.25", "8.5", "8.75", "9", "9.25", "9.5"],
        ["[0,1,1,7]", "9.75"],
        ["[0,1,2,1]", "10.25", "10.5", "10.75", "11", "11.25", "11.5"],
        ["[0,1,2,7]", "11.75"],
    ]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (torch.tensor([2**62 + 1, -7]), ["4611686018427387905", "-7"]),
        (torch.tensor([True, False]), ["true", "false"]),
        (torch.tensor([0.1, -np.nan, -np.inf]), ["0.1", "nan", "-inf"]),
        (torch.tensor([1.5 - 2j, 3j]), ["1.5-2j", "0+3j"]),
        (torch.tensor([1 / 3], dtype=torch.float64), ["0.3333333333333333"]),
    ],
)
def test_elements_print_exactly(shown, holding, values, words):
    assert shown(holding(values), "<model>[:]").splitlines()[-1].split() == ["[0]", *words]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[2]", "index 2 is out of range for dimension 0 of shape [2,1024,1024]"),
        ("[0,0,0,0]", "too many indices"),
        ("[0,x]", "'x' is not an index"),
        ("[0,,1]", "'' is not an index"),
        ("[99999999999999999999]", "is not an index"),
        ("[::0]", "step"),
        ("[...,...]", "more than one"),
        ("[0]", "at most 1000000"),
    ],
)
def test_a_bad_slice_is_refused_with_its_cause(tool, holding, text, cause):
    finished = tool("show", holding(torch.zeros(2, 1024, 1024, dtype=torch.uint8)), "<model>" + text)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert cause in finished.stderr


def test_a_mistyped_name_gets_the_nearest_ones(tool, record):
    model = seeded()
    trace = record(lambda: model(image()))
    for typed, meant in [
        ("blocks.0.nrom[0]", "blocks.0.norm"),
        ("model.blocks[1].conv", "blocks.1.conv"),
        ("Head.Weight", "head.weight"),
        ("input", "<input>"),
    ]:
        assert f"did you mean '{meant}" in tool("show", trace, typed).stderr
    assert "did you mean 'stem.1'" in tool("show", trace, "stem1", "--operators").stderr
    assert "lists them" in tool("show", trace, "quagga").stderr
    assert "no tensor named 'head' in run 3" in tool("show", trace, "head", "--run", 3).stderr


def test_two_traces_print_side_by_side(shown, holding):
    reference = torch.tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
    candidate = reference.clone()
    candidate[1, 2] += 0.5
    traces = holding(reference), holding(candidate.t().contiguous().t())
    lines = [line.split() for line in shown(*traces, "<model>[1,1:]").splitlines()]
    for line in (["strides", "[3,1]", "[1,2]"], ["[1,1]", "5", "5", "0"], ["[1,2]", "6", "6.5", "+5.00e-01"]):
        assert line in lines
    assert json.loads(shown(*traces, "<model>", "--json"))["pairs"][0]["max_abs"] == 0.5
    assert ["0", "<model>", "[2,3]", "float32"] * 2 in [line.split() for line in shown(*traces).splitlines()]


def test_a_counterpart_is_found_without_its_name_and_after_a_warm_up(shown, record):
    model = seeded()
    renamed = nn.Sequential()
    renamed.add_module("body", seeded())
    reference = record(lambda: model(image()))
    for candidate, name, run in [
        (record(lambda: renamed(image())), "body.blocks.1.conv", 0),
        (record(lambda: (model(image(1)), model(image()))), "blocks.1.conv", 1),
    ]:
        (pair,) = json.loads(shown(reference, candidate, "blocks.1.conv", "--json"))["pairs"]
        assert (pair["candidate"]["name"], pair["candidate"]["run"], pair["identical"]) == (name, run, True)


def test_a_tensor_file_shows_alone_and_beside_a_trace(shown, holding, tmp_path):
    tensor = torch.arange(24.0).view(2, 3, 4)
    np.save(tmp_path / "whole.npy", tensor.numpy())
    np.savetxt(tmp_path / "flat.txt", tensor.flatten().numpy() + 0.5)
    assert shown(tmp_path / "whole.npy", "[1,2,3]").splitlines()[-1].split() == ["[1,2,3]", "23"]
    for first, name in ((tmp_path / "whole.npy", ""), (holding(tensor), "<model>")):
        lines = [line.split() for line in shown(first, tmp_path / "flat.txt", name + "[1,2,3]").splitlines()]
        assert ["[1,2,3]", "23", "23.5", "+5.00e-01"] in lines

"""Tensor files whose values are below the tolerance, or printed from float16."""

import numpy as np
import pytest
import torch
from small_programs import X, assert_match, assert_open


def test_small_values_are_not_equal_for_being_small(tool, tmp_path):
    for name, value in ("small", 5e-5), ("zeros", 0), ("close", 5.1e-5):
        np.save(tmp_path / name, np.full(8, value, np.float32))
    small, zeros, close = (tmp_path / f"{name}.npy" for name in ("small", "zeros", "close"))
    assert_open(tool.compare(small, zeros), "--atol")
    assert_open(tool.compare(zeros, small), "--atol")
    assert_match(tool.compare(small, zeros, "--atol", "1e-4"))
    assert tool.compare(small, close)["obligations"] == {"agree": 1, "differ": 0, "open": 0}


@pytest.mark.parametrize("scale", [1, 40, 3000])
@pytest.mark.parametrize(
    "printed", [repr, str, lambda a: str(torch.from_numpy(a)), lambda a: "\n".join(map(str, a))]
)
def test_a_printout_of_float16_is_read_as_one(tool, tmp_path, printed, scale):
    values = (X[0, 0] * scale).half().numpy()
    np.save(tmp_path / "values", values)
    (tmp_path / "values.txt").write_text(printed(values))
    assert_match(tool.compare(tmp_path / "values.npy", tmp_path / "values.txt"))
    values[np.abs(values).argmax()] *= 1.002
    np.save(tmp_path / "values", values)
    assert tool.compare(tmp_path / "values.npy", tmp_path / "values.txt")["verdict"] == "diverged"

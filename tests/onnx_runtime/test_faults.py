"""Each planted mistake of export is found, and nearly all are placed and explained."""

import functools
import re

import pytest
import torch

from onnx_runtime.faults import FAULTS, MISSED


@pytest.fixture(scope="module")
def reference_for(tmp_path_factory):
    import layerdiff

    @functools.cache
    def recorded(make):
        job = make()
        with torch.no_grad(), layerdiff.record(tmp_path_factory.mktemp("faults") / "reference") as trace:
            job.use()
        return job, trace

    return recorded


def test_few_are_missed():
    assert len(FAULTS) >= 60
    assert sum("module" in missed for missed in MISSED.values()) <= 0.05 * len(FAULTS)
    assert sum("cause" in missed for missed in MISSED.values()) <= 0.1 * len(FAULTS)


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_fault(tool, reference_for, tmp_path, fault):
    job, reference = reference_for(fault.job)
    with torch.no_grad():
        report = tool.compare(reference, fault.plant(job, tmp_path / "model.onnx"))
    assert report["verdict"] == "diverged"
    first = report["findings"][0]
    is_named = re.search(fault.says, f"{first['message']} {first.get('node', {}).get('attributes')}")
    right = {
        "module": first["module"] in fault.module.split(" "),
        "cause": first["cause"] in fault.cause.split() and is_named,
    }
    assert [what for what, holds in right.items() if not holds] == MISSED.get(fault.name, []), first
    assert right["cause"] or not first["proved"]
    assert {it["cause"] for it in report["findings"][1:]} <= {"precision"}

"""Programs that take a tensor's memory to be laid out as it is not."""

import os
import sys
import warnings

import pytest
import torch
from networks import image, ramp, seeded
from ports.programs import CACHE
from product import SCENARIOS
from small_programs import only_finding
from torch import nn

RUN_PACKAGE = "import sys, torch; torch._inductor.aoti_load_package(sys.argv[1])(torch.load(sys.argv[2]))"
MODELS = {
    "convolution": lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3)),
    "fused norm": lambda: nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 3)),
}
BATCH = ramp((4, 3, 8, 8)) * ramp((4, 3, 8, 8), 1).flip(2)


def compiled_for_two(name):
    capability = torch.backends.cpu.get_cpu_capability()
    package = CACHE / f"{name.replace(' ', '-')}-{torch.__version__}-{capability}.pt2"
    if not package.exists():
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            partial = package.with_suffix(f".{os.getpid()}.pt2")
            exported = torch.export.export(seeded(MODELS[name]), (BATCH[:2],))
            torch._inductor.aoti_compile_and_package(exported, package_path=str(partial))
        partial.rename(package)
    return package


@pytest.mark.parametrize(
    ("name", "batch", "cause", "fix"),
    [
        ("convolution", BATCH, "input-shape", "give it batches of 2"),
        ("convolution", BATCH[:1], "input-shape", "give it batches of 2"),
        (
            "convolution",
            BATCH[:2].contiguous(memory_format=torch.channels_last),
            "layout",
            "call contiguous()",
        ),
        ("fused norm", BATCH, "input-shape", "give it batches of 2"),
        ("fused norm", BATCH[:2].mT, "layout", "call contiguous()"),
    ],
)
def test_a_compiled_model_takes_its_input_as_it_was_on_export(
    tool, record, tmp_path, name, batch, cause, fix
):
    model = seeded(MODELS[name])
    torch.save(batch, tmp_path / "batch.pt")
    tool.record(
        tmp_path / "port", sys.executable, "-c", RUN_PACKAGE, compiled_for_two(name), tmp_path / "batch.pt"
    )
    report = tool.compare(record(lambda: model(batch)), tmp_path / "port")
    assert only_finding(report, "<input>", cause)["fix"].startswith(fix)
    assert report["doubts"] == []


@pytest.mark.parametrize(("options", "expected"), [([], [("raw-read", False)]), (["contiguous"], [])])
def test_a_result_out_of_order_that_nothing_reads_is_warned_of(tool, record, tmp_path, options, expected):
    model = seeded(nn.Conv2d, 3, 4, 3).to(memory_format=torch.channels_last)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.script(model).save(tmp_path / "model.pt")
    tool.record(tmp_path / "port", SCENARIOS, "copy-out", f"model={tmp_path / 'model.pt'}", *options)
    reference = record(lambda: model(image()))
    report = tool.compare(reference, tmp_path / "port")
    assert (report["verdict"], [(it["cause"], it["proved"]) for it in report["warnings"]]) == (
        "match",
        expected,
    )
    assert tool.compare(reference, reference)["warnings"] == []  # Python has no such pointer

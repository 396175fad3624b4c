"""The main job with this interpreter's PyTorch. scripts/test-versions.sh runs it with several releases."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from product import CHECKOUT, SCENARIOS, assert_full_match, faults, succeed

MISTAKE = [("blocks.1.norm", "argument")]


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    """Holds the weights, and a directory of traces for each release that has run so far."""
    return Path(os.environ.get("LAYERDIFF_RELEASE_TRACES") or tmp_path_factory.mktemp("releases"))


@pytest.fixture(scope="module")
def traces(tool, archives, releases):
    directory = Path(tempfile.mkdtemp(prefix=f"{torch.__version__}-", dir=releases))
    # A seed need not give the same weights in every release, so all use those of the first.
    weights = releases / "weights.pt"
    if not weights.exists():
        shutil.copy(archives["scripted"], weights)
        torch.save(torch.jit.load(weights).state_dict(), releases / "state.pt")
    script = (
        "import sys, networks, torch\n"
        "model = networks.Network().eval()\n"
        "model.load_state_dict(torch.load(sys.argv[1], weights_only=True))\n"
        "model(networks.image())\n"
    )
    tool.record(
        directory / "python", sys.executable, "-c", script, releases / "state.pt", cwd=CHECKOUT / "tests"
    )
    port = [SCENARIOS, "network", f"weights={weights}"]
    assert tool.record(directory / "nn", *port) == succeed(*port).stdout
    tool.record(directory / "mistaken", *port, "eps=0.001")
    tool.record(directory / "script", SCENARIOS, "script", f"model={weights}")
    return directory


def test_doctor_names_the_release_and_its_abi(tool):
    abi = "C++11" if torch.compiled_with_cxx11_abi() else "pre-C++11"
    release = ".".join(torch.__version__.split(".")[:2])
    for program in (SCENARIOS, sys.executable):
        (build,) = (
            line for line in succeed(tool.executable, "doctor", program).stdout.splitlines() if "ABI" in line
        )
        assert f" {release}." in build and f", {abi} string ABI" in build


@pytest.mark.parametrize("port", ["nn", "script"])
def test_a_port_matches_python(tool, traces, port):
    assert_full_match(tool.compare(traces / "python", traces / port))
    assert (0, "blocks.1.conv") in tool.names(traces / port)


def test_a_mistake_is_found_and_proved(tool, traces):
    report = tool.compare(traces / "python", traces / "mistaken")
    assert (faults(report), report["findings"][0]["proved"]) == (MISTAKE, True)


def test_dynamo_does_not_see_the_recorder(tool, tmp_path):
    script = (
        "import networks, torch\n"
        "print(torch.export.export(networks.seeded(), (networks.image(),), strict=True).graph_module.code)\n"
    )
    command, options = [sys.executable, "-c", script], {"cwd": CHECKOUT / "tests"}
    recorded = tool("run", "-o", tmp_path / "trace", "--", *command, **options)
    assert recorded.stdout == succeed(*command, **options).stdout, recorded.stderr


@pytest.mark.skipif(torch.__version__ < (2, 9), reason="it has only the older TF32 settings")
def test_the_newer_tf32_settings_are_read_beside_the_older(tool, tmp_path):
    mixed = (
        "torch.backends.cuda.matmul.allow_tf32 = False\n"
        "torch.backends.cuda.matmul.fp32_precision = 'tf32'\n"
        "torch.backends.cudnn.conv.fp32_precision = 'ieee'\n"
    )
    for name, settings in (("default", ""), ("mixed", mixed)):
        script = f"import networks, torch\n{settings}networks.seeded()(networks.image())\n"
        tool.record(tmp_path / name, sys.executable, "-c", script, cwd=CHECKOUT / "tests")
    report = tool.compare(tmp_path / "default", tmp_path / "mixed")
    assert_full_match(report)
    assert report["differences"] == [
        {"setting": "tf32.convolution", "reference": "on", "candidate": "off"},
        {"setting": "tf32.matmul", "reference": "off", "candidate": "on"},
    ]


def test_traces_compare_across_releases(tool, traces, releases):
    others = [path for path in releases.iterdir() if path.is_dir() and path != traces]
    if not others:
        pytest.skip("no other release has run yet")
    for other in others:
        for reference, candidate in ((traces, other), (other, traces)):
            report = tool.compare(reference / "python", candidate / "nn")
            assert_full_match(report)
            ours, theirs = (re.match(r"[\d.]+", path.name)[0] for path in (traces, other))
            assert ours == theirs or any(
                ours in str(row) and theirs in str(row) for row in report["differences"]
            )
            assert_full_match(tool.compare(reference / "python", candidate / "script"))
            assert faults(tool.compare(reference / "python", candidate / "mistaken")) == MISTAKE

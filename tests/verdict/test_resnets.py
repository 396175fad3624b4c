"""A pretrained ResNet-18 in Rust, frozen, fused and compiled, against the eager model."""

import pytest
from ports import decoders
from ports.programs import run_script
from ports.resnets import Deployments
from product import CHECKOUT, faults

EXAMPLE = CHECKOUT / "examples" / "resnet"
# Without LLVM, NNC interprets its kernels.
FORMS = ["tch", "frozen", "optimised", "onednn", "aoti", pytest.param("nnc", marks=pytest.mark.slow)]


@pytest.fixture(scope="module")
def deployments(tmp_path_factory):
    """The reference's trace is `reference` in its directory."""
    import layerdiff

    directory = tmp_path_factory.mktemp("resnet")
    picture = directory / "picture.ppm"
    run_script(EXAMPLE / "prepare.py", directory / "weights.pt", picture)
    with layerdiff.record(directory / "reference"):
        script = run_script(EXAMPLE / "infer.py", picture)
    return Deployments(directory, script["model"], picture, script["image"])


@pytest.fixture
def report_for(tool, deployments, tmp_path):
    def compare(command):
        tool.record(tmp_path / "port", *command)
        return tool.compare(deployments.directory / "reference", tmp_path / "port")

    return compare


@pytest.mark.parametrize("form", FORMS)
def test_a_deployed_form_matches(deployments, report_for, form):
    report = report_for(deployments.command(form))
    assert (report["verdict"], report["findings"]) == ("match", [])
    assert report["outputs"]


@pytest.mark.parametrize(
    ("form", "changed"), [("tch", "layer3.0.bn2"), ("tch", "layer2.1.conv1"), ("frozen", "layer2.1.conv1")]
)
def test_a_changed_weight_is_found_at_its_module(deployments, report_for, form, changed):
    assert faults(report_for(deployments.command(form, changed))) == [(changed, "weights")]


@pytest.mark.parametrize("form", FORMS[1:])
@pytest.mark.parametrize(("block", "layer"), [("layer2.1", "conv1"), ("layer3.0", "bn2")])
def test_a_changed_weight_in_fused_code_is_found_in_its_block(deployments, report_for, form, block, layer):
    ((module, _),) = faults(report_for(deployments.command(form, f"{block}.{layer}")))
    assert f"{module}.".startswith(f"{block}.")


def test_a_decoder_never_matches_the_classifier(report_for, tmp_path):
    report = report_for(decoders.seeded("gpt2", tmp_path / "decoder").port(2))
    assert report["verdict"] in ("inconclusive", "diverged")

"""Hand-written C++ decoders against transformers' `generate`."""

import functools

import pytest
from ports import decoders
from ports.programs import run_script
from product import succeed

FAMILIES = ["gpt2", "llama"]
FAULT_TOKENS = 3
# Where faults are planted.
LAYERS = {"seeded": 1, "pretrained": 4}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """A decoder, and a trace of a few tokens."""
    import layerdiff

    @functools.cache
    def recorded(family, size):
        directory = tmp_path_factory.mktemp(f"{family}-{size}")
        decoder = decoders.seeded(family, directory) if size == "seeded" else decoders.pretrained(family)
        with layerdiff.record(directory / "trace"):
            run_script(*decoder.reference(FAULT_TOKENS)[1:])
        return decoder, directory / "trace"

    return recorded


def assert_match(report, steps):
    assert (report["verdict"], report["findings"]) == ("match", [])
    assert {output["run"] for output in report["outputs"]} == set(range(steps))
    assert report["coverage"]["compared"] >= 0.9 * report["coverage"]["reference"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_pretrained_port_matches_over_16_tokens(tool, tmp_path, family):
    decoder = decoders.pretrained(family)
    expected = tool.record(tmp_path / "reference", *decoder.reference(16)).split()
    assert tool.record(tmp_path / "port", *decoder.port(16)).split()[::2] == expected
    assert_match(tool.compare(tmp_path / "reference", tmp_path / "port"), 16)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_seeded_port_matches(tool, reference, tmp_path, family):
    decoder, trace = reference(family, "seeded")
    tool.record(tmp_path / "port", *decoder.port(FAULT_TOKENS))
    assert_match(tool.compare(trace, tmp_path / "port"), FAULT_TOKENS)


@pytest.fixture(scope="module")
def correct_output():
    return functools.cache(lambda decoder: succeed(*decoder.port(FAULT_TOKENS)).stdout.splitlines())


@pytest.mark.parametrize("size", ["seeded", pytest.param("pretrained", marks=pytest.mark.slow)])
@pytest.mark.parametrize("fault", decoders.FAULTS, ids=str)
def test_a_fault_is_found_at_its_module_and_step(tool, reference, correct_output, tmp_path, fault, size):
    decoder, trace = reference(fault.family, size)
    output = tool.record(tmp_path / "port", *decoder.port(FAULT_TOKENS, *fault.arguments(LAYERS[size])))
    changed = [ours != theirs for ours, theirs in zip(output.splitlines(), correct_output(decoder))]
    assert changed.index(True) == fault.step

    findings = tool.compare(trace, tmp_path / "port")["findings"]
    blamed = fault.blamed(LAYERS[size])
    assert [(finding["module"], finding["run"]) for finding in findings[:1]] == [(blamed[0], fault.step)]
    assert {finding["module"] for finding in findings} <= set(blamed)
    assert findings[0]["cause"] in fault.causes


@pytest.mark.parametrize(("theirs", "ours"), [FAMILIES, FAMILIES[::-1]])
def test_unrelated_models_never_match(tool, reference, tmp_path, theirs, ours):
    tool.record(tmp_path / "port", *reference(ours, "seeded")[0].port(FAULT_TOKENS))
    report = tool.compare(reference(theirs, "seeded")[1], tmp_path / "port")
    assert report["verdict"] in ("inconclusive", "diverged")

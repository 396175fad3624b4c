"""Each planted mistake of conversion is placed and explained, beneath quantisation too."""

import pytest
from product import faults

from .faults import FAULTS, LAYER, changed, stale
from .models import ALLOWED

# Each is planted in one of the two, and in the other by the slow tests.
CASES = [
    pytest.param(name, kind, marks=[] if (index + offset) % 2 else pytest.mark.slow)
    for index, name in enumerate(FAULTS)
    for offset, kind in enumerate(["F32", "Q8_0"])
]
# Reordered columns of a quantised weight are traced to no source.
WITH_SEQUELS = {("heads-in-turn", "Q8_0")}


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_a_fault(tool, traces, name, kind):
    fault = FAULTS[name]
    report = tool.compare(*traces(fault.model, kind, plant=fault.plant, reference=fault.reference), *ALLOWED)
    assert report["verdict"] == "diverged"
    first, *others = report["findings"]
    assert first["module"] in fault.modules.split(" "), first
    assert first["cause"] in fault.cause.split() and fault.words in first["message"], first
    assert fault.gguf in " ".join(first["gguf"]["tensors"] + first["gguf"]["keys"]), first
    assert not others or (name, kind) in WITH_SEQUELS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "factor", "share"), [("F16", 1.0001, 3e-5), ("Q8_0", 1.003, 1e-3), ("Q4_0", 1.1, 1e-2)]
)
def test_the_smallest_mistakes_that_the_manual_lists(tool, traces, kind, factor, share):
    for change in (lambda weight: factor * weight), stale(share):
        pair = traces("llama", kind, plant=changed("blk.1.ffn_up.weight", change))
        assert faults(tool.compare(*pair, *ALLOWED)) == [(f"{LAYER}.mlp.up_proj", "weights")]

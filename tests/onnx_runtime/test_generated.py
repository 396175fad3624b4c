"""A few of the generated pairs, exported. `scripts/generated-pairs.sh --onnx` takes many."""

import pytest
from generated.exported import exported_grades_of
from generated.recipe import draw


@pytest.mark.parametrize(
    ("exporter", "seed"), [*(("torchscript", seed) for seed in (*range(4, 20), 207)), ("dynamo", 1000)]
)
def test_a_generated_pair(exporter, seed):
    assert [grade for grade in exported_grades_of(draw(seed), exporter) if grade.is_failure] == []

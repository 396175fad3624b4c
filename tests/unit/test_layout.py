"""Holds the analyzer to the shape that docs/architecture.md describes."""

import re

import pytest
from product import CHECKOUT

ANALYZER = CHECKOUT / "analyzer"
# Each may include those on the lines before its own.
ORDER = [
    ["tuning.h", "engine_api.h"],
    ["system", "engine"],
    ["tensor"],
    ["graph"],
    ["formats"],
    ["weights"],
    ["contract"],
    ["align"],
    ["judge"],
    ["sketch"],
    ["explain"],
    ["quantization", "training"],
    ["compare"],
    ["show"],
    ["render"],
    ["cli", "capi"],
]
LEVELS = {part: level for level, parts in enumerate(ORDER) for part in parts}
DECIDING = ["weights", "contract", "align", "judge", "explain", "quantization", "training", "compare"]
STRING = r'"(?:[^"\\\n]|\\.)*"'


def sources(*folders):
    paths = sorted(path for folder in folders for path in (ANALYZER / folder).rglob("*"))
    found = {
        str(path.relative_to(ANALYZER)): path.read_text() for path in paths if path.suffix in (".h", ".cpp")
    }
    assert found
    return found


def code(text):
    """Without comments and includes."""
    return re.sub(rf"({STRING})|//.*|#include.*", lambda match: match[1] or "", text)


def matches(pattern, files, but=()):
    return [
        (name, hit[0])
        for name, text in files.items()
        if name not in but
        for hit in re.finditer(pattern, code(text))
    ]


def test_a_folder_includes_only_those_before_it():
    wrong = []
    for name, text in sources(".").items():
        own = name.split("/")[0]
        assert own in LEVELS, f"{name} is in no folder of the order"
        for header in re.findall(r'#include "(?!recorder/|common/|page\.inc)(?:analyzer/)?([^"]+)"', text):
            other = header.split("/")[0]
            if other != own and LEVELS.get(other, len(ORDER)) >= LEVELS[own]:
                wrong.append((name, header))
    assert wrong == []


def test_the_stages_that_decide_hold_no_sentence():
    strings = matches(STRING, sources(*DECIDING), but=["explain/mistakes.h"])  # which lists the causes' ids
    assert [(name, text) for name, text in strings if re.search(r"\w \w", text)] == []


@pytest.mark.parametrize(
    "pattern",
    [
        r'"[^"\n]*aten::',
        r'(family|schema->name|argument_name\([^)]*\))\s*([=!]=\s*"|\.(starts_with|ends_with|find)\()',
        r"is_one_of\(",
    ],
)
def test_only_the_tables_test_an_operators_name(pattern):
    tables = ["graph/operators.cpp", "graph/device_operators.cpp", "graph/quantized_operators.cpp"]
    tables += sources("graph/foreign", "graph/onnx", "graph/ggml")
    assert matches(pattern, sources("tensor", "graph", *DECIDING, "show", "render"), but=tables) == []


def test_tuned_constants_stand_in_one_file():
    named = matches(r"constexpr (double|float|int\w*|size_t|ptrdiff_t|StepId) \w+", sources(*DECIDING))
    assert {text.split()[-1] for _, text in named} == {"kAbsent", "kBlock", "kMaxFindings", "kMaxRemarks"}
    specified = sources("graph/onnx", "graph/ggml")  # whose figures are their runtime's own
    assert matches(r"(?<![\w.])(\d+\.\d*[1-9]|\d+e-?\d+)", sources("graph", *DECIDING), but=specified) == []

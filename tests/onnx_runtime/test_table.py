"""Holds the table's meaning of each operator to ONNX's node tests, and to the runtime's kernels."""

import collections
import copy
import functools
import os
import random
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.case.node import collect_testcases
from product import BUILD, succeed

from onnx_runtime import kernels

DAMAGED = 30000 if os.environ.get("LAYERDIFF_SANITIZED") else 3000
REPLAY = BUILD / "bin" / "replay_nodes"
DTYPES = {np.dtype(code).name for code in "?bhilBHILefd"}
# Their values are drawn or taken as recorded, and never computed.
NOT_COMPUTED = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


def operators():
    return set(succeed(REPLAY).stdout.split())


def name_of(node):
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def write_trace(trace, cases):
    """Each case is a run of one node, with the expected outputs in place of a runtime's."""
    from layerdiff._recording import Recording
    from layerdiff._subtrace import SubTrace

    writer = SubTrace(Recording(bytes(trace), b"", b"", b""), holds_arrays=False)
    writer.add("property", key="onnxruntime", value="none")
    model = writer.add("module", parent=0, name="", type="cases")

    def stored(array, is_computed=False):
        array = np.asarray(array, order="C")
        tensor = writer.new_tensor(array, array.dtype.name, "cpu", is_computed=is_computed)
        writer.store(tensor, array)
        return tensor

    def plain(value):
        if isinstance(value, list):
            return [plain(item) for item in value]
        if isinstance(value, onnx.TensorProto):
            return stored(onnx.numpy_helper.to_array(value))
        return value.decode() if isinstance(value, bytes) else value

    for run, case in enumerate(cases):
        node, scope = case.node, [0, run, model, run + 1, 0]
        values = {name: stored(array) for name, array in case.inputs.items()}
        for name in case.constants:
            writer.add("parameter", module=model, name=name, is_buffer=False, tensor=values[name])
        writer.add("enter", scope=scope, inputs=[it for it in values.items() if it[0] not in case.constants])
        arguments = {str(place): values.get(name) for place, name in enumerate(node.input)}
        arguments |= {it.name: plain(onnx.helper.get_attribute_value(it)) for it in node.attribute}
        results = {name: stored(array, True) for name, array in case.outputs.items()}
        name = f"{node.domain or 'onnx'}::{node.op_type}"
        writer.add(
            "operator",
            schema=writer.add("schema", name=name, overload=str(case.opset), arguments=list(arguments)),
            scope=scope,
            arguments=list(arguments.values()),
            results=[results.get(name) for name in node.output],
            written=list(results.values()),
        )
        writer.add("leave", call=run + 1, threw=False, outputs=list(results.items()))
    writer.close()


def complaint(got, expected, case):
    if got.size != expected.size:
        return f"{got.size} values for {expected.size}"
    got = got.reshape(expected.shape)
    close = {"rtol": 1e-2, "atol": 1e-2} if expected.dtype == np.float16 else {"rtol": 1e-3, "atol": 2e-5}
    if case.rounds and expected.dtype.kind in "iu":  # the table leaves the rounding out
        got = got.clip(np.iinfo(expected.dtype).min, np.iinfo(expected.dtype).max)
        close = {"rtol": 0, "atol": 1.01}
    elif case.rounds:
        close = {"rtol": 0, "atol": 0.02 * np.abs(expected).max()}
    wrong = ~np.isclose(got, expected.astype(np.float64), equal_nan=True, **close)
    return f"{got[wrong][:3]} for {expected[wrong][:3]}" if wrong.any() else None


def outcomes(cases, directory):
    """The cases that agree and those that stay opaque, by operator. None may give other values."""
    write_trace(directory / "trace", cases)
    lines = succeed(REPLAY, directory / "trace", directory).stdout.splitlines()
    obstacles = {int(line.split()[0]): line.split(maxsplit=1)[1] for line in lines}
    agree, opaque, wrong = collections.defaultdict(list), collections.defaultdict(list), {}
    for run, case in enumerate(cases):
        if obstacles.get(run) == "opaque":
            opaque[name_of(case.node)].append(case.name)
            continue
        complaints = [obstacles.get(run)]
        for index, expected in enumerate(case.outputs.values()):
            if (path := directory / f"{run}-{index}").exists() or (index == 0 and run not in obstacles):
                complaints.append(complaint(np.fromfile(path), expected, case))
        if any(complaints):
            wrong[case.name] = complaints
        agree[name_of(case.node)].append(case.name)
    assert not wrong, "\n".join(map(str, wrong.items()))
    return agree, opaque


@functools.cache
def all_node_tests():
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def node_tests(known):
    for test in all_node_tests():
        graph, (inputs, outputs) = test.model.graph, test.data_sets[0]
        arrays = [
            onnx.numpy_helper.to_array(it) if isinstance(it, onnx.TensorProto) else it
            for it in (*inputs, *outputs)
        ]
        is_plain = all(isinstance(it, (np.ndarray, np.generic)) and it.dtype.name in DTYPES for it in arrays)
        # Which of equal values comes first is a tie, and those are judged as such.
        if "top_k_same_values" in test.name:
            continue
        if len(graph.node) == 1 and name_of(graph.node[0]) in known and is_plain:
            named = [
                (port.name, np.asarray(it))
                for port, it in zip((*graph.input, *graph.output), arrays, strict=True)
            ]
            node, opset = graph.node[0], test.model.opset_import[0].version
            kernels.fill_in(
                node,
                (it.default_value for it in onnx.defs.get_schema(node.op_type, opset).attributes.values()),
            )
            yield kernels.Case(
                test.name,
                node,
                opset,
                dict(named[: len(inputs)]),
                dict(named[len(inputs) :]),
                rounds=node.op_type.startswith(("QLinear", "Quantize", "DynamicQuantize")),
            )


def test_every_standard_operator_agrees_with_onnxs_node_tests(tmp_path):
    known = operators()
    agree, opaque = outcomes(list(node_tests(known)), tmp_path)
    standard = {name for name in known if onnx.defs.has(name)} - NOT_COMPUTED
    print(
        len(standard),
        "operators;",
        *(sum(map(len, it.values())) for it in (agree, opaque)),
        "agree and are opaque",
    )
    assert standard - agree.keys() == set()
    assert sum(map(len, opaque.values())) < 0.25 * sum(map(len, agree.values()))


def test_the_runtimes_own_operators_agree_with_its_kernels(tmp_path):
    onnxruntime.set_default_logger_severity(3)
    agree, opaque = outcomes(kernels.cases(), tmp_path)
    assert not opaque, dict(opaque)
    assert {name for name in operators() if not onnx.defs.has(name)} - agree.keys() == set()


@pytest.mark.parametrize(
    "node",
    [
        onnx.helper.make_node("Relu", ["x"], ["y"], threshold=0.5),
        onnx.helper.make_node("Relu", ["x", "x"], ["y"]),
        onnx.helper.make_node("Relu", ["x"], ["y"], domain="elsewhere"),
        onnx.helper.make_node("Transpose", ["x"], ["y"], perm=[7]),
    ],
    ids=["attribute", "input", "domain", "damage"],
)
def test_what_the_table_does_not_read_makes_a_node_opaque(node, tmp_path):
    values = np.ones(3, np.float32)
    agree, opaque = outcomes([kernels.Case("unread", node, 30, {"x": values}, {"y": values})], tmp_path)
    assert (len(agree), len(opaque)) == (0, 1)


def test_no_damaged_node_crashes_the_table(tool, tmp_path):
    choose, cases, damaged = random.Random(0), [*node_tests(operators()), *kernels.cases()], []
    numbers = [0, -1, 1, 2, 3, 7, -5, 2**31, 2**62, 2**63 - 1, -(2**63)]
    for case in choose.choices(
        [it for it in cases if sum(map(np.size, it.inputs.values())) < 3000], k=DAMAGED
    ):
        damaged.append(case := copy.deepcopy(case))
        side = choose.choice([case.inputs, case.inputs, case.outputs]) or case.outputs
        name, kind = choose.choice(list(side)), choose.randrange(5)
        attribute = choose.choice([*case.node.attribute, onnx.AttributeProto()])
        if kind == 0:
            side[name] = np.resize(side[name], [choose.randrange(4) for _ in range(choose.randrange(5))])
        elif kind == 1:
            side[name] = np.full(side[name].shape, choose.choice(numbers))
        elif kind == 2:
            del case.node.input[choose.randrange(len(case.node.input) + 1) :]
        elif attribute.ints:
            attribute.ints[:] = choose.choices(numbers, k=len(attribute.ints) + (kind == 4))
        else:
            attribute.i = choose.choice(numbers)
        case.constants = tuple(name for name in list(case.inputs)[1:] if choose.random() < 0.5)
    write_trace(tmp_path / "trace", damaged)
    assert len({run for run, _ in tool.names(tmp_path / "trace")}) == DAMAGED

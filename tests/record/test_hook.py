"""What the preloaded hook records of C++ programs, and that it leaves them alone."""

import sys

import pytest
from networks import image, ramp, seeded
from product import CHECKOUT, SCENARIOS, assert_full_match, faults, succeed

BLOCK = ["conv", "norm", "act"]
NN_CALLS = [
    "<input>:0",
    *["stem.0", "stem.1", "stem.2", "stem"],
    *[f"blocks.0.{name}" for name in BLOCK],
    "blocks.0",
    *[f"blocks.1.{name}" for name in BLOCK],
    *["blocks.1", "blocks", "mix", "mix", "head", "<model>"],
]


def port_command(archives, form):
    if form == "nn":
        return [SCENARIOS, "network", f"weights={archives['scripted']}"]
    return [SCENARIOS, "script", f"model={archives[form]}"]


def size_of(trace):
    return sum(path.stat().st_size for path in trace.rglob("*.chunk"))


@pytest.mark.parametrize("form", ["nn", "scripted", "traced"])
def test_each_form_matches_over_several_calls(tool, record, archives, tmp_path, form):
    model = seeded()
    reference = record(lambda: [model(image(call)) for call in range(4)])
    command = [*port_command(archives, form), "calls=4", "no-onednn"]
    assert tool.record(tmp_path / "port", *command) == succeed(*command).stdout
    report = tool.compare(reference, tmp_path / "port")
    assert_full_match(report)
    assert [output["run"] for output in report["outputs"]] == [0, 1, 2, 3]
    assert not any(output["identical"] for output in report["outputs"])
    assert {"setting": "onednn", "reference": "on", "candidate": "off"} in report["differences"]


def test_batch_norm_folded_by_freezing_is_no_fault(tool, record, archives, tmp_path):
    model = seeded()
    tool.record(tmp_path / "port", *port_command(archives, "frozen"))
    report = tool.compare(record(lambda: model(image())), tmp_path / "port")
    assert report["verdict"] == "match"
    assert {layer["module"] for layer in report["coverage"]["missing"]} == {
        "stem.0",
        "blocks.0.conv",
        "blocks.1.conv",
    }


def test_a_model_that_no_call_announces_is_named(tool, tmp_path):
    tool.record(tmp_path / "port", SCENARIOS, "network", "calls=2")
    assert tool.names(tmp_path / "port") == [(run, name) for run in (0, 1) for name in NN_CALLS]


@pytest.mark.parametrize("form", ["scripted", "traced"])
def test_torchscript_has_the_names_of_eager_mode(tool, record, archives, tmp_path, form):
    model = seeded()
    tool.record(tmp_path / "port", *port_command(archives, form))
    names = [name for name in tool.names(tmp_path / "port") if name != (0, "blocks")]
    assert names == tool.names(record(lambda: model(image())))


def test_another_method_with_nested_outputs(tool, record, archives, tmp_path):
    model = seeded()
    tool.record(tmp_path / "port", *port_command(archives, "scripted"), "method=everything")
    report = tool.compare(record(lambda: model.everything(image())), tmp_path / "port")
    assert_full_match(report)
    assert [output["output"] for output in report["outputs"]] == ["0.pair.0", "0.pair.1", "1"]


def test_cloned_and_copied_models_are_told_apart(tool, tmp_path):
    tool.record(tmp_path / "port", SCENARIOS, "shared-layers")
    layers = [(run, name) for run, name in tool.names(tmp_path / "port") if not name.startswith("<")]
    assert layers == [(run, name) for run in range(3) for name in "01"]


def test_a_dead_model_lends_no_name_to_a_new_one(tool, tmp_path):
    tool.record(tmp_path / "port", SCENARIOS, "short-lived")
    layers = [(run, name) for run, name in tool.names(tmp_path / "port") if not name.startswith("<")]
    assert layers == [(run, f"{name}{run}") for run in range(30) for name in ("first", "norm")]


def test_two_cpp_programs_compare_with_source_lines(tool, archives, tmp_path):
    tool.record(tmp_path / "good", *port_command(archives, "nn"))
    tool.record(tmp_path / "bad", *port_command(archives, "nn"), "eps=0.001")
    report = tool.compare(tmp_path / "good", tmp_path / "bad")
    assert faults(report) == [("blocks.1.norm", "argument")]
    assert report["findings"][0]["message"] == "eps is 0.001 here and 1e-05 in the reference"
    assert "act(norm(conv(x)))" in source_line(report["findings"][0]["source"]["candidate"])


@pytest.mark.parametrize("form", ["scripted", "traced"])
def test_python_and_torchscript_source_lines(tool, record, archives, tmp_path, form):
    model = seeded()
    model.blocks[0].norm.eps = 0.1
    tool.record(tmp_path / "port", *port_command(archives, form))
    (finding,) = tool.compare(record(lambda: model(image())), tmp_path / "port")["findings"]
    for side in ("reference", "candidate"):
        assert "self.norm(self.conv(x))" in source_line(finding["source"][side])


def source_line(location):
    path, line = location.rsplit(":", 1)
    with open(path.replace("/proc/self/cwd", str(CHECKOUT))) as file:  # see tests/CMakeLists.txt
        return file.readlines()[int(line) - 1]


def test_a_forgotten_eval_is_one_finding(tool, record, archives, tmp_path):
    model = seeded()
    tool.record(tmp_path / "port", *port_command(archives, "nn"), "train", "calls=2")
    (finding,) = tool.compare(record(lambda: [model(image(0)), model(image(1))]), tmp_path / "port")[
        "findings"
    ]
    assert (finding["cause"], finding["proved"], finding["runs"]) == ("training-mode", True, [0, 1])
    assert finding["layers"] == ["stem.1", "blocks.0.norm", "blocks.1.norm"]


@pytest.mark.parametrize("memory", ["borrowed", "owned"])
def test_a_refilled_input_is_read_again(tool, record, archives, tmp_path, memory):
    model = seeded()
    frames = [image() for _ in range(3)]
    for call, frame in enumerate(frames):
        frame.view(-1)[1001] = 10 * call
    tool.record(tmp_path / "port", SCENARIOS, "camera", f"model={archives['scripted']}", memory)
    assert_full_match(tool.compare(record(lambda: [model(frame) for frame in frames]), tmp_path / "port"))


def test_a_cache_is_stored_once_and_reads_back_right(tool, tmp_path):
    tool.record(tmp_path / "port", SCENARIOS, "cache")
    assert size_of(tmp_path / "port") < 1.25 * 16 * 1024 * 64 * 4
    rows = [ramp((16, 1, 64), step) for step in range(30)]
    last_sum = tool.show(tmp_path / "port", "<model>:aten::sum")["tensors"][-1]
    assert last_sum["first"] == pytest.approx(sum(rows).sum((0, 1))[:8].tolist(), abs=1e-4)
    whole_cache = tool.show(tmp_path / "port", "<model>:aten::index_put_")["tensors"][-1]
    assert whole_cache["first"] == rows[0].flatten()[:8].tolist()


def test_options_choose_runs_and_modules(tool, record, archives, tmp_path):
    command = [*port_command(archives, "scripted"), "calls=4"]
    tool.record(tmp_path / "port", *command, flags=["--runs", "1, 3-", "--modules", "blocks.0,head"])
    tensors = tool.show(tmp_path / "port")["tensors"]
    assert {tensor["run"] for tensor in tensors} == {1, 3}
    recorded = {tensor["name"] for tensor in tensors if tensor["recorded"]}
    assert {"blocks.0.conv", "blocks.0", "head", "<model>"} <= recorded
    assert not recorded & {"stem.0", "blocks.1.conv", "blocks.1"}

    model = seeded()
    report = tool.compare(record(lambda: model(image(3))), tmp_path / "port")
    assert report["verdict"] == "match"
    assert "stem.0" in {layer["module"] for layer in report["coverage"]["missing"]}
    model.blocks[1].norm.eps = 0.5
    assert tool.compare(record(lambda: model(image(3))), tmp_path / "port")["verdict"] != "match"


def test_the_size_cap_stops_the_recording_and_not_the_program(tool, record, archives, tmp_path):
    command = [*port_command(archives, "nn"), "calls=20"]
    finished = tool("run", "-o", tmp_path / "port", "--max-size", "3M", "--", *command)
    assert (finished.returncode, finished.stdout) == (0, succeed(*command).stdout)
    assert finished.stderr.count("size cap") == 1
    assert 1 << 20 < size_of(tmp_path / "port") <= 3 << 20
    model = seeded()
    assert tool.compare(record(lambda: model(image())), tmp_path / "port")["verdict"] == "inconclusive"


def test_ld_preload_alone_records_and_never_overwrites(tool, archives, tmp_path):
    preload = {"LD_PRELOAD": tool("hook-path", SCENARIOS).stdout.strip()}
    command = port_command(archives, "nn")
    assert succeed(*command, env=preload, cwd=tmp_path).stderr == ""
    (trace,) = tmp_path.glob("layerdiff-scenarios-*")
    assert (0, "blocks.1.norm") in tool.names(trace)
    again = succeed(*command, env={**preload, "LAYERDIFF_OUT": trace})
    assert again.stderr.count("already holds a trace") == 1
    assert len(list(trace.glob("process-*"))) == 1


def test_with_no_backend_the_hook_names_the_command_that_builds_it(tool, archives, tmp_path):
    command = port_command(archives, "nn")
    environment = {
        "LD_PRELOAD": tool("hook-path", SCENARIOS).stdout.strip(),
        "LAYERDIFF_CACHE": tmp_path / "cache",
    }
    finished = succeed(*command, env=environment, cwd=tmp_path)
    assert finished.stdout == succeed(*command).stdout
    (message,) = finished.stderr.splitlines()
    assert "layerdiff hook-path " in message
    assert list(tmp_path.iterdir()) == []


def test_a_program_without_libtorch_is_left_alone(tool, tmp_path):
    preload = {"LD_PRELOAD": tool("hook-path", SCENARIOS).stdout.strip()}
    maps = succeed("cat", "/proc/self/maps", env=preload, cwd=tmp_path).stdout
    assert "liblayerdiff.so" in maps
    assert not any(library in maps for library in ("libtorch", "libstdc++", "liblayerdiff_core"))
    assert list(tmp_path.iterdir()) == []
    assert (
        "torch"
        not in tool(
            "run", "-o", tmp_path / "t", "--", sys.executable, "-c", "import sys; print(*sys.modules)"
        ).stdout
    )


def test_an_extra_step_at_the_end_of_forward_is_found(tool, record, archives, tmp_path):
    model = seeded()
    tool.record(tmp_path / "port", *port_command(archives, "nn"), "softmax")
    assert faults(tool.compare(record(lambda: model(image())), tmp_path / "port")) == [("", "operator")]

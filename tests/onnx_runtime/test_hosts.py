"""Programs that run ONNX Runtime are recorded, and stay as they are."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from c_programs import compile_c
from product import BUILD, CHECKOUT, execute, faults, succeed

from onnx_runtime import host
from onnx_runtime.exporting import export
from onnx_runtime.models import seeded

PROGRAMS = BUILD / "tests" / "onnx_runtime"
LINKING, OPENING, PYTHON = (
    [PROGRAMS / "onnx_linking_host"],
    [PROGRAMS / "onnx_opening_host"],
    [sys.executable, host.__file__],
)
WAYS = ["", "memory", "binding", "in-place", "threads", "sessions threads"]
needs_c_api = pytest.mark.skipif(not LINKING[0].exists(), reason="the build found no headers of ONNX Runtime")


def network():
    return torch.nn.Sequential(
        torch.nn.Linear(8, 64), torch.nn.GELU(), torch.nn.Linear(64, 8), torch.nn.LayerNorm(8)
    )


def inputs():
    return [torch.from_numpy(host.sines(number)) for number in range(4)]


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Has model.onnx, the same with external data, and the reference's trace."""
    import layerdiff

    directory, model = tmp_path_factory.mktemp("hosts"), seeded(network)
    export(model, {"x": inputs()[0]}, directory / "model.onnx", free={"x": [1]}, outputs=["y"])
    onnx.save(
        onnx.load(directory / "model.onnx"),
        directory / "external.onnx",
        save_as_external_data=True,
        location="data",
    )
    with torch.no_grad(), layerdiff.record(directory / "reference"):
        for x in inputs():
            model(x)
    return directory


def assert_recorded_whole(tool, work, trace, *command, env=None):
    (scratch := trace.parent / "scratch").mkdir()
    plain = succeed(*command, env=env)
    recorded = succeed(
        tool.executable, "run", "-o", trace, "--", *command, env={"TMPDIR": scratch, **(env or {})}
    )
    assert recorded.stdout == plain.stdout != ""
    assert re.fullmatch(re.escape(plain.stderr) + "layerdiff: recorded .*\n", recorded.stderr)
    assert list(scratch.iterdir()) == []
    report = tool.compare(work / "reference", trace)
    assert (report["verdict"], report["warnings"], len(report["outputs"])) == ("match", [], 4)
    assert "twin" not in str(report["notes"]) and report["coverage"]["compared"] >= 12


@needs_c_api
@pytest.mark.parametrize("ways", [*WAYS, "no-options", "_exit", "fork"])
def test_a_program_that_links_it(tool, work, tmp_path, ways):
    assert_recorded_whole(tool, work, tmp_path / "port", *LINKING, work / "model.onnx", *ways.split())


@pytest.mark.parametrize("ways", [*WAYS, "values", "lists"])
def test_a_python_script(tool, work, tmp_path, ways):
    assert_recorded_whole(tool, work, tmp_path / "port", *PYTHON, work / "model.onnx", *ways.split())


@pytest.mark.parametrize(
    "program", [pytest.param(OPENING, marks=needs_c_api), PYTHON], ids=["dlopen", "python"]
)
def test_external_data(tool, work, tmp_path, program):
    assert_recorded_whole(tool, work, tmp_path / "port", *program, work / "external.onnx")


def test_weights_that_the_host_only_lends_are_not_read_again(tool, work, tmp_path):
    command = [*PYTHON, work / "external.onnx", "memory", "lent"]
    assert tool.record(tmp_path / "port", *command) == succeed(*command).stdout
    assert tool.compare(work / "reference", tmp_path / "port")["verdict"] == "match"


@needs_c_api
def test_preloading_alone(tool, work, tmp_path):
    assert "is linked to ONNX Runtime" in succeed(tool.executable, "doctor", *LINKING).stdout
    found = succeed(tool.executable, "hook-path", *LINKING)
    variables = {"LD_PRELOAD": found.stdout.strip(), "LAYERDIFF_OUT": tmp_path / "port"}
    assert found.stderr + succeed(*LINKING, work / "model.onnx", env=variables).stderr == ""
    assert tool.compare(work / "reference", tmp_path / "port")["verdict"] == "match"
    assert tool("show", tmp_path / "port").stdout.startswith("onnx_linking_host, ONNX Runtime 1.")
    assert "cannot be made a sketch" in tool("sketch", tmp_path / "port", "-o", tmp_path / "sketch").stderr


@needs_c_api
def test_a_plugin_that_links_it(tool, work, tmp_path):
    source = """#include <dlfcn.h>
    int main(int count, char** words) {
      return ((int (*)(int, char**))dlsym(dlopen(words[1], RTLD_NOW), "host_main"))(count - 1, words + 1);
    }"""
    loader = compile_c(tmp_path / "loader", source)
    assert_recorded_whole(
        tool, work, tmp_path / "port", loader, PROGRAMS / "libonnx_plugin.so", work / "model.onnx"
    )


@needs_c_api
def test_a_program_with_a_protobuf_of_its_own(tool, work, tmp_path):
    # Were the recorder to bind to these, it would stop at once.
    names = re.findall(
        r" U (_ZN6google\S+)", succeed("nm", "-D", BUILD / "lib/layerdiff/liblayerdiff_onnx.so").stdout
    )
    assert any("fixed_address_empty_string" in name for name in names)
    traps = "".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in names)
    other = {"LD_PRELOAD": compile_c(tmp_path / "other.so", traps, "-shared", "-fPIC")}
    assert_recorded_whole(tool, work, tmp_path / "port", *LINKING, work / "model.onnx", env=other)


def test_dlsym_means_what_it_did(tool, tmp_path):
    wrapper = """#define _GNU_SOURCE
    #include <dlfcn.h>
    int answer(void) { return 1 + ((int (*)(void))dlsym(RTLD_NEXT, "answer"))(); }"""
    first = compile_c(tmp_path / "first.so", wrapper, "-shared", "-fPIC")
    second = compile_c(tmp_path / "second.so", "int answer(void) { return 41; }", "-shared", "-fPIC")
    source = """#define _GNU_SOURCE
    #include <dlfcn.h>
    #include <stdio.h>
    int answer(void);
    int main(void) {
      void* entry = dlsym(RTLD_DEFAULT, "OrtGetApiBase");
      printf("%d %p %d", answer(), entry, dlerror() != 0);
    }"""
    program = compile_c(tmp_path / "program", source, "-xnone", "-Wl,--no-as-needed", first, second)
    assert tool("run", "-o", tmp_path / "port", "--", program).stdout == succeed(program).stdout != ""


@needs_c_api
def test_our_table_of_functions_is_the_runtimes(tmp_path):
    places = re.findall(r"^  k(\w+) = (\d+),", (CHECKOUT / "common" / "onnx_runtime.h").read_text(), re.M)
    assert len(places) > 40
    (headers,) = re.findall(r"ONNXRUNTIME_INCLUDE_DIR:PATH=(.*)", (BUILD / "CMakeCache.txt").read_text())
    checks = "".join(
        f'_Static_assert(offsetof(OrtApi, {name}) == 8 * {at}, "{name}");' for name, at in places
    )
    compile_c(
        tmp_path / "checks.o",
        f"#include <stddef.h>\n#include <onnxruntime_c_api.h>\n{checks}",
        "-c",
        f"-I{headers}",
    )


@needs_c_api
def test_a_call_that_fails_fails_as_it_did(tool, work, tmp_path):
    model = export(seeded(network), {"x": inputs()[0]}, tmp_path / "fixed.onnx", outputs=["y"])
    plain, recorded = execute(*LINKING, model), tool("run", "-o", tmp_path / "port", "--", *LINKING, model)
    assert (recorded.returncode, recorded.stdout) == (3, plain.stdout)
    assert faults(tool.compare(work / "reference", tmp_path / "port")) == [("<input>", "input-shape")]


@pytest.mark.parametrize("program", [pytest.param(LINKING, marks=needs_c_api), PYTHON], ids=["c++", "python"])
def test_with_no_room_for_a_twin_the_outputs_are_judged(tool, work, tmp_path, program):
    command = [*program, work / "model.onnx"]
    finished = tool("run", "-o", tmp_path / "port", "--", "env", "TMPDIR=/nonexistent", *command)
    assert finished.stdout == succeed(*command).stdout
    assert finished.stderr.count("only the inputs and outputs") == 1
    assert tool.compare(work / "reference", tmp_path / "port")["verdict"] == "match"


def test_runs_can_be_selected(tool, work, tmp_path):
    tool.record(tmp_path / "port", *PYTHON, work / "model.onnx", flags=["--runs", "1,3"])
    assert {run for run, _ in tool.names(tmp_path / "port")} == {1, 3}
    assert tool.compare(work / "reference", tmp_path / "port")["verdict"] == "match"


def run_all(session):
    return [session.run(None, {"x": x.numpy()})[0] for x in inputs()]


@pytest.mark.parametrize("host_is_right", [True, False])
def test_where_the_twin_is_another_model_the_hosts_outputs_are_judged(
    tool, work, record, tmp_path, host_is_right
):
    other = seeded(network)
    other[2].bias.data += 0.1 * torch.arange(8)
    files = [
        export(other, {"x": inputs()[0]}, tmp_path / "other.onnx", free={"x": [1]}, outputs=["y"]),
        work / "model.onnx",
    ]
    session = onnxruntime.InferenceSession(shutil.copy(files[host_is_right], tmp_path / "file.onnx"))
    shutil.copy(files[not host_is_right], tmp_path / "file.onnx")
    report = tool.compare(work / "reference", record(lambda: run_all(session)))
    assert report["verdict"] == ("match" if host_is_right else "diverged")
    assert "gives other outputs than your program's session" in str(report["notes"])
    assert "optimiser" not in str(report["findings"])


def test_the_twin_takes_none_of_the_hosts_random_draws(tool, tmp_path):
    options = {"training": torch.onnx.TrainingMode.TRAINING, "free": {"x": [1]}, "outputs": ["y"]}
    model = export(torch.nn.Dropout(0.5), {"x": inputs()[0]}, tmp_path / "dropout.onnx", **options)
    script = "import onnxruntime; onnxruntime.set_seed(1)\n" + Path(host.__file__).read_text()
    command = [sys.executable, "-c", script, model]
    assert tool.record(tmp_path / "port", *command) == succeed(*command).stdout
    assert "00000000" in succeed(*command).stdout


def test_a_hosts_own_optimised_file_and_profile_are_left_alone(work, record, tmp_path):
    def run(directory):
        directory.mkdir()
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = str(directory / "own.onnx"), 3
        options.enable_profiling, options.profile_file_prefix = True, str(directory / "profile")
        session = onnxruntime.InferenceSession(work / "model.onnx", options)
        run_all(session)
        Path(session.end_profiling()).unlink()

    run(tmp_path / "plain")
    record(lambda: run(tmp_path / "recorded"))
    plain, recorded = (
        [onnx.load(it).graph.node for it in (tmp_path / name).iterdir()] for name in ("plain", "recorded")
    )
    assert recorded == plain


def test_a_script_that_runs_both_runtimes_is_judged_by_its_export(tool, work, record, tmp_path):
    model, other = seeded(network), seeded(network)
    other[0].weight.data *= 1.1
    path = export(other, {"x": inputs()[0]}, tmp_path / "other.onnx", free={"x": [1]})
    both = record(lambda: ([model(x) for x in inputs()], run_all(onnxruntime.InferenceSession(path))))
    assert (
        faults(tool.compare(work / "reference", both))
        == faults(tool.compare(both, both))
        == [("0", "weights")]
    )


def test_an_onnx_helper_beside_a_torch_port_is_left_out(tool, work, record, tmp_path):
    model, helper = (
        seeded(network),
        export(torch.nn.Linear(5, 2), {"x": torch.ones(7, 5)}, tmp_path / "helper.onnx"),
    )
    session = onnxruntime.InferenceSession(helper)
    both = record(
        lambda: (session.run(None, {"x": np.ones((7, 5), np.float32)}), [model(x) for x in inputs()])
    )
    report = tool.compare(work / "reference", both)
    assert report["verdict"] == "match" and "also runs an ONNX model" in str(report["notes"])

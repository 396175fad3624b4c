"""Finding a program's LibTorch, building for it, and what is said when either fails."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from c_programs import LIBRARY, LOADER, MAIN, PLUGIN, TORCH, compile_c, linked_to
from product import SCENARIOS, empty_cache, execute, succeed

RELEASE = torch.__version__.split("+")[0]


@pytest.fixture
def cold(tmp_path):
    return empty_cache(tmp_path / "new" / "cache")


@pytest.fixture(scope="module")
def unpacked_library(tmp_path_factory):
    copy = Path(shutil.copy(LIBRARY, tmp_path_factory.mktemp("library")))
    yield copy
    copy.unlink()


@pytest.fixture
def deployed(tmp_path, unpacked_library):
    """A program beside the libraries of a LibTorch zip, with no headers. Its path has a space."""
    libraries = tmp_path / "my app" / "libtorch" / "lib"
    libraries.mkdir(parents=True)
    os.link(unpacked_library, libraries / LIBRARY.name)
    for path in [*LIBRARY.parent.glob("*.so*"), *TORCH.parent.glob("nvidia/*/lib/*.so*")]:
        if not (libraries / path.name).exists():
            (libraries / path.name).symlink_to(path)
    return compile_c(tmp_path / "my app" / "infer", PLUGIN + MAIN, *linked_to(libraries))


def test_doctor_foretells_a_build_and_changes_nothing(tool, tmp_path, cold):
    script = tmp_path / "infer"
    script.write_text(f"#!{sys.executable}\nraise SystemExit('it ran')\n")
    for arguments in ([SCENARIOS], [sys.executable], [script], [LIBRARY], ["--libtorch", TORCH]):
        output = succeed(tool.executable, "doctor", *arguments, env=cold).stdout
        assert str(LIBRARY) in output and "built on first use" in output
    assert list(tmp_path.iterdir()) == [script]


def test_doctor_does_not_guess(tool, tmp_path):
    finished = tool("doctor", "true")
    assert (finished.returncode, "not linked to LibTorch" in finished.stdout) == (1, True)
    for arguments in ([tmp_path / "gone"], [tmp_path], ["--libtorch", tmp_path]):
        finished = tool("doctor", *arguments)
        assert (finished.returncode, str(tmp_path) in finished.stderr) == (2, True)


def test_two_runs_build_once_into_a_private_cache(tool, tmp_path, deployed, cold):
    (deployed.parent / "libtorch" / "include").symlink_to(TORCH / "include")
    options = {"env": {**os.environ, **cold}, "stderr": subprocess.PIPE, "text": True, "umask": 0}
    runs = [subprocess.Popen([tool.executable, "run", "-o", tmp_path / n, deployed], **options) for n in "ab"]
    messages = "".join(run.communicate(timeout=600)[1] for run in runs)
    assert (messages.count("building"), messages.count("layerdiff: recorded")) == (1, 2), messages
    created = [path for path in (tmp_path / "new", *(tmp_path / "new").rglob("*")) if not path.is_symlink()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in created} == {0o700}

    (release,) = cold["LAYERDIFF_CACHE"].iterdir()
    release.chmod(0o777)
    preload = tool("hook-path", SCENARIOS).stdout.strip()
    finished = succeed(deployed, env={**cold, "LD_PRELOAD": preload, "LAYERDIFF_OUT": tmp_path / "c"})
    assert "another user can write" in finished.stderr and not (tmp_path / "c").exists()


def assert_explained(tool, program, cause, way_out, environment=None):
    """Both commands name the cause, and the program behaves as it does alone."""
    examined = tool("doctor", program, env=environment)
    ran = tool("run", "-o", program.parent / "trace", program, env=environment)
    assert (examined.returncode, ran.returncode) == (1, execute(program).returncode)
    for text in (examined.stdout, ran.stderr):
        assert cause in text and way_out in text, text
    assert "nothing was recorded" in ran.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("compiler", "cause"), [("no-such-compiler", "there is no compiler"), ("false", "cannot compile C++20")]
)
def test_no_usable_compiler(tool, tmp_path, cold, compiler, cause):
    program = compile_c(tmp_path / "infer", PLUGIN + MAIN, *linked_to(LIBRARY.parent))
    assert_explained(tool, program, cause, "set CXX", {**cold, "CXX": compiler})


def test_no_headers(tool, deployed, cold):
    assert_explained(tool, deployed, "has no headers", f"torch=={RELEASE}, then --headers", cold)
    succeed(tool.executable, "doctor", deployed, "--libtorch", TORCH, env=cold)
    tool.record(deployed.parent / "trace", deployed, flags=["--libtorch", TORCH])


def headers_of(release, include):
    header = include / "torch/csrc/api/include/torch/version.h"
    header.parent.mkdir(parents=True)
    parts = zip(("MAJOR", "MINOR", "PATCH"), release.split("."))
    header.write_text("".join(f"#define TORCH_VERSION_{part} {number}\n" for part, number in parts))
    (include / "ATen").mkdir()
    (include / "ATen/record_function.h").touch()
    return include


def test_given_headers_are_needed_once_for_recording_and_replay(tool, tmp_path, deployed, cold):
    (headers := tmp_path / "my headers").symlink_to(TORCH / "include")
    assert str(headers) in succeed(tool.executable, "doctor", deployed, "--headers", headers, env=cold).stdout
    # Behind a shell, the LibTorch is known only once the program runs.
    tool.record(tmp_path / "first", "sh", "-c", '"$0"', deployed, flags=["--headers", headers], env=cold)
    headers.unlink()
    tool.record(tmp_path / "second", deployed, env=cold)
    assert succeed(tool.executable, "doctor", deployed, env=cold).stdout.endswith("recorded and compared.\n")


def test_headers_of_another_release_are_refused(tool, tmp_path, deployed, cold):
    flag = ["--headers", headers_of("2.6.9", tmp_path / "include")]
    commands = {"doctor": 1, "hook-path": 2, "run": 0}
    for command, status in commands.items():
        output = ["-o", tmp_path / "trace"] * (command == "run")
        finished = tool(command, *output, *flag, deployed, env=cold)
        text = finished.stdout + finished.stderr
        assert (finished.returncode, f"is LibTorch {RELEASE}" in text, "are those of 2.6.9" in text) == (
            status,
            True,
            True,
        )
        finished = tool(command, *output, "--headers", deployed.parent, deployed, env=cold)
        assert (finished.returncode, "is not the include/ of a LibTorch" in finished.stderr) == (2, True)
    assert not (tmp_path / "trace").exists() and not cold["LAYERDIFF_CACHE"].exists()


def test_a_release_that_is_too_old(tool, deployed, cold):
    headers_of("1.13.1", deployed.parent / "libtorch/include")
    assert_explained(tool, deployed, "is LibTorch 1.13.1", "2.4.0 or later", cold)


def test_a_libtorch_that_the_linker_cannot_find(tool, deployed):
    (deployed.parent / "libtorch").rename(deployed.parent / "moved")
    assert_explained(tool, deployed, "cannot find the libtorch_cpu.so", "LD_LIBRARY_PATH")


def test_a_static_libtorch(tool, tmp_path):
    """PyTorch publishes no static library, so this program has only its text: the schema of an operator."""
    schema = str(torch.ops.aten.native_batch_norm.default._schema)
    assert schema.encode() in LIBRARY.read_bytes()
    program = compile_c(tmp_path / "infer", f'const char schema[] = "{schema}"; int main() {{}}', "-s")
    assert_explained(tool, program, "linked statically", "Link against libtorch_cpu.so")
    assert "linked statically" in tool("hook-path", program).stderr


def test_a_deepbind_plugin_is_explained_and_each_way_out_works(tool, tmp_path):
    plugin = compile_c(tmp_path / "plugin.so", PLUGIN, "-shared", "-fPIC", *linked_to(LIBRARY.parent))
    loader = compile_c(tmp_path / "loader", LOADER, "-ldl")
    messages = succeed(tool.executable, "run", "-o", tmp_path / "deep", loader, plugin, "deep").stderr
    assert messages.count("RTLD_DEEPBIND") == 1 and "nothing was recorded" in messages
    tool.record(tmp_path / "plain", loader, plugin)
    preload = f'LD_PRELOAD="$LD_PRELOAD:{LIBRARY}" exec "$@"'
    tool.record(tmp_path / "preloaded", "sh", "-c", preload, "sh", loader, plugin, "deep")


@pytest.mark.parametrize("binding", ["", "1"], ids=["lazy", "now"])
def test_a_program_that_runs_no_operator_is_not_blamed_on_deepbind(tool, tmp_path, binding):
    program = compile_c(tmp_path / "infer", PLUGIN + MAIN, *linked_to(LIBRARY.parent))
    finished = tool("run", "-o", tmp_path / "trace", program, "idle", env={"LD_BIND_NOW": binding})
    assert "ran no LibTorch operator" in finished.stderr and "RTLD_DEEPBIND" not in finished.stderr


def test_the_command_leaves_the_choice_of_libstdcxx_to_libtorch(tool):
    """conda's LibTorch needs a newer one than the system's, and `compare` loads LibTorch to replay."""
    assert "libstdc++" not in succeed("ldd", tool.executable).stdout


def test_true_under_the_preload_loads_no_libtorch_and_creates_no_file(tool, tmp_path, cold):
    preload = tool("hook-path", SCENARIOS).stdout.strip()
    environment = {**cold, "LD_PRELOAD": preload, "LAYERDIFF_OUT": tmp_path / "trace", "LD_DEBUG": "files"}
    log = succeed("/bin/true", env=environment, cwd=tmp_path).stderr.splitlines()
    loaded = {Path(line.split("calling init: ")[1]).name for line in log if "calling init: " in line}
    assert {name for name in loaded if not name.startswith("ld-")} == {"libc.so.6", "liblayerdiff.so"}
    assert list(tmp_path.iterdir()) == []

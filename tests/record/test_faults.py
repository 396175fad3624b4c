"""What is left after a crash, and what happens when the trace cannot be written."""

import ctypes
import os
import random
import resource
import shutil
import signal
import stat
import subprocess
import time

import pytest
from networks import image, seeded
from product import SCENARIOS, assert_full_match, execute, succeed

CALLS = 12


@pytest.fixture(scope="module")
def hook(tool):
    return tool("hook-path", SCENARIOS).stdout.strip()


@pytest.fixture(scope="module")
def port(archives):
    """The command, and its output."""
    command = [str(SCENARIOS), "script", f"model={archives['scripted']}", f"calls={CALLS}"]
    return command, succeed(*command).stdout


def reference(record, calls):
    model = seeded()
    return record(lambda: [model(image(call)) for call in range(calls)])


def no_core():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@pytest.mark.parametrize(
    ("way", "number"), [("kill", signal.SIGKILL), ("segv", signal.SIGSEGV), ("abort", signal.SIGABRT)]
)
def test_the_synchronous_mode_loses_nothing_and_names_the_running_operator(
    tool, hook, record, archives, tmp_path, way, number
):
    command = [SCENARIOS, "ending", f"model={archives['scripted']}", f"by={way}", "inside"]
    environment = {"LD_PRELOAD": hook, "LAYERDIFF_OUT": tmp_path / "port", "LAYERDIFF_SYNC": 1}
    crashed = execute(*command, env=environment, preexec_fn=no_core)
    assert (crashed.returncode, crashed.stdout.count("\n"), crashed.stderr) == (-number, 1, "")
    report = tool.compare(reference(record, 1), tmp_path / "port")
    assert (report["verdict"], report["coverage"]["missing"]) == ("inconclusive", [])
    (doubt,) = report["doubts"]
    assert "scenario::end_by was running" in doubt


@pytest.mark.parametrize("kills", [5, pytest.param(200, marks=pytest.mark.slow)])
def test_kills_at_random_moments(tool, hook, port, record, tmp_path, kills):
    whole = reference(record, CALLS)

    def start(trace):
        environment = {**os.environ, "LD_PRELOAD": hook, "LAYERDIFF_OUT": str(trace)}
        process = subprocess.Popen(port[0], env=environment, stdout=subprocess.DEVNULL)
        while not trace.exists() and process.poll() is None:
            time.sleep(0.0002)
        return process, time.monotonic()

    process, began = start(tmp_path / "spared")
    assert process.wait() == 0
    duration = (
        max(path.stat().st_mtime for path in (tmp_path / "spared").rglob("*"))
        - time.time()
        + time.monotonic()
        - began
    )
    assert_full_match(tool.compare(whole, tmp_path / "spared"))

    chance, outcomes = random.Random(6), []
    for number in range(kills):
        trace = tmp_path / f"killed-{number}"
        process, _ = start(trace)
        time.sleep(1.2 * duration * chance.random() ** 2)  # most often early, while the files are made
        process.kill()
        process.wait()
        shown = tool("show", trace)
        if shown.returncode != 0:
            assert "is empty" in shown.stderr or "holds no operator" in shown.stderr, shown.stderr
            outcomes.append("empty")
            continue
        report = tool.compare(whole, trace)
        shutil.rmtree(trace)
        outcomes.append(report["verdict"])
        if report["verdict"] == "match":
            assert_full_match(report)
            assert len(report["outputs"]) == CALLS
        else:
            assert (report["verdict"], report["findings"]) == ("inconclusive", [])
            assert any("truncated" in doubt for doubt in report["doubts"])
    print({outcome: outcomes.count(outcome) for outcome in set(outcomes)})
    assert set(outcomes) != {"match"}


def carries_on(hook, port, trace, *wrapper, variables=None, **options):
    """Returns the hook's one message."""
    environment = {"LD_PRELOAD": hook, "LAYERDIFF_OUT": trace, **(variables or {})}
    finished = execute(*wrapper, *port[0], env=environment, **options)
    assert (finished.returncode, finished.stdout) == (0, port[1]), finished.stderr
    (message,) = finished.stderr.splitlines()
    return message


def test_a_file_size_limit(tool, hook, port, record, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, 4 << 20))

    assert "File too large" in carries_on(hook, port, tmp_path / "port", preexec_fn=limit)
    report = tool.compare(reference(record, CALLS), tmp_path / "port")
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])
    assert report["coverage"]["compared"] > 0


def test_a_full_disk(hook, port, tmp_path):
    mount = f'mount -t tmpfs -o size=2m none "{tmp_path}" && exec "$@"'
    small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if execute(*small_disk, "true").returncode != 0:
        pytest.skip("this user may not mount a file system of its own")
    message = carries_on(hook, port, tmp_path / "port", *small_disk, variables={"LAYERDIFF_MAX_SIZE": "1G"})
    assert "No space left" in message


def test_an_unwritable_directory(hook, port, tmp_path):
    def without_override():  # root could write anyway; this is PR_CAPBSET_DROP of CAP_DAC_OVERRIDE
        ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)

    (tmp_path / "locked").mkdir(0o500)
    assert "Permission denied" in carries_on(hook, port, tmp_path / "locked", preexec_fn=without_override)


def test_the_message_does_not_kill_a_host_whose_stderr_is_a_broken_pipe(hook, port, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    environment = {**os.environ, "LD_PRELOAD": hook, "LAYERDIFF_OUT": str(tmp_path), "LAYERDIFF_BUFFER": "1K"}
    finished = subprocess.run(port[0], env=environment, stdout=subprocess.PIPE, stderr=writer, text=True)
    os.close(writer)
    assert (finished.returncode, finished.stdout, list(tmp_path.iterdir())) == (0, port[1], [])


def test_a_trace_is_private_and_is_not_mixed_even_without_its_manifest(tool, hook, port, record, tmp_path):
    trace = tmp_path / "port"
    succeed(*port[0], env={"LD_PRELOAD": hook, "LAYERDIFF_OUT": trace, "LAYERDIFF_BUFFER": "4M"}, umask=0)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (trace, *trace.rglob("*"))} == {0o600, 0o700}
    assert_full_match(tool.compare(reference(record, CALLS), trace))
    (trace / "layerdiff.json").unlink()
    assert "already holds a trace" in carries_on(hook, port, trace)

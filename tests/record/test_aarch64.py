"""The build for aarch64, under qemu. scripts/test-aarch64.sh makes it, and runs these."""

import json
import os

import pytest
from networks import image, seeded
from product import BUILD, SCENARIOS, assert_full_match, execute, faults, succeed

EMULATOR = os.environ.get("LAYERDIFF_EMULATOR", "").split(";")
TREE = BUILD / "aarch64"
TOOL = [*EMULATOR, TREE / "bin" / "layerdiff"]
pytestmark = [pytest.mark.slow, pytest.mark.skipif(EMULATOR == [""], reason="run scripts/test-aarch64.sh")]

# qemu lacks this system call, through which the hook reads the names of torch::nn modules.
MEMORY_READER = """
#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>
ssize_t process_vm_readv(int self, struct iovec* into, long one, struct iovec* from, long count, long flags) {
  ssize_t total = 0, got = 0;
  int memory = open("/proc/self/mem", O_RDONLY);
  for (; count-- > 0; ++from, total += got) {
    if ((got = pread(memory, into->iov_base + total, from->iov_len, (off_t)from->iov_base)) < 0) break;
  }
  close(memory);
  errno = EFAULT;
  return total > 0 ? total : -1;
}
"""


@pytest.fixture(scope="module")
def variables():
    return {
        "CXX": "aarch64-linux-gnu-g++",
        "LAYERDIFF_CACHE": TREE / "cache",
        "LAYERDIFF_LIBTORCH": os.environ["LAYERDIFF_EMULATED_LIBTORCH"],
    }


@pytest.fixture
def emulated(variables, tmp_path):
    reader = tmp_path / "reader.so"
    succeed("aarch64-linux-gnu-gcc", "-xc", "-", "-shared", "-fPIC", "-o", reader, input=MEMORY_READER)
    preload = f"LD_PRELOAD={succeed(*TOOL, 'hook-path', env=variables).stdout.strip()}:{reader}"

    def recorded(*arguments):
        program, trace = [TREE / "tests" / "scenarios", *arguments], tmp_path / "emulated"
        watched = execute(*EMULATOR, "-E", preload, *program, env={**variables, "LAYERDIFF_OUT": trace})
        alone = execute(*EMULATOR, *program)
        assert (watched.returncode, watched.stdout, watched.stderr) == (
            alone.returncode,
            alone.stdout,
            alone.stderr,
        )
        return trace

    return recorded


@pytest.fixture
def reference(record):
    model = seeded()
    return record(lambda: [model(image(call)) for call in range(2)])


def test_the_unit_tests_pass():
    assert "PASSED" in succeed(*EMULATOR, TREE / "tests" / "unit_tests", "--gtest_brief=1").stdout


@pytest.mark.parametrize("scenario", ["network", "script"])
def test_a_port_recorded_there_matches_here(tool, emulated, reference, archives, scenario):
    trace = emulated(scenario, f"weights={archives['scripted']}", f"model={archives['scripted']}", "calls=2")
    assert_full_match(tool.compare(reference, trace))
    assert (1, "blocks.1.norm") in tool.names(trace)


def test_a_mistake_is_proved_on_either_architecture(tool, emulated, variables, reference, archives):
    trace = emulated("network", f"weights={archives['scripted']}", "calls=2", "eps=0.001")
    there = json.loads(execute(*TOOL, "compare", reference, trace, "--json", env=variables).stdout)
    for report in (there, tool.compare(reference, trace)):
        assert (faults(report), report["findings"][0]["proved"]) == ([("blocks.1.norm", "argument")], True)


@pytest.mark.parametrize("scenario", ["camera", "copy-out", "rough-host"])
def test_the_interposers_see_what_they_see_here(tool, emulated, archives, tmp_path, scenario):
    # qemu 7.2 fails an assertion if the child of a process with threads starts one.
    arguments = [scenario, f"model={archives['scripted']}", "no-fork"]
    tool("run", "-o", tmp_path / "native", SCENARIOS, *arguments)

    def seen(trace):
        return tool.names(trace), [warning["cause"] for warning in tool.compare(trace, trace)["warnings"]]

    assert seen(emulated(*arguments)) == seen(tmp_path / "native") != ([], [])

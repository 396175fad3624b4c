"""Any host gives the same output and exit status with the hook as without, and leaves a trace that opens."""

import json
import os
import re
import shlex
import sys

import pytest
import torch
from c_programs import LIBRARY, LOADER, PLUGIN, compile_c, linked_to
from networks import image, ramp, seeded
from product import SCENARIOS, TESTS, assert_full_match, execute, succeed
from programs.python_hosts import Shard
from torch import nn

PYTHON_HOSTS = [sys.executable, TESTS / "programs" / "python_hosts.py"]
OBSERVANT_HOSTS = [sys.executable, TESTS / "programs" / "observant_hosts.py"]


def all_processes(tool, trace, *arguments):
    return json.loads(succeed(tool.executable, "show", trace, *arguments, "--json").stdout)["processes"]


def ranks_in(tool, trace):
    return re.findall(r"rank (\d+)", tool("show", trace).stdout)


def own_lines(stderr):
    """PyTorch's warnings start with the time and the process's number."""
    lines = re.sub(r"^W\d{4} [\d:.]+ \d+ ", "", stderr, flags=re.M).splitlines()
    return [line for line in lines if not line.startswith("layerdiff: ")]


@pytest.fixture
def unchanged(tool, tmp_path):
    """Runs a command with and without the hook, and returns the trace."""

    def both(*command, status=0, env=None, stops=False):
        env = {"PYTHONPATH": TESTS, **(env or {})}
        plain = execute(*command, env=env)
        recorded = tool("run", "-o", tmp_path / "trace", "--", *command, env=env)
        assert plain.returncode == status, plain.stderr
        assert (recorded.returncode, recorded.stdout) == (status, plain.stdout), recorded.stderr
        assert own_lines(recorded.stderr) == own_lines(plain.stderr)
        assert recorded.stderr.count("recording stopped") == stops
        return tmp_path / "trace"

    return both


@pytest.fixture
def reference(record):
    model = seeded()
    return lambda calls=1: record(lambda: [model(image(call)) for call in range(calls)])


@pytest.fixture
def model_argument(archives):
    return f"model={archives['scripted']}"


def test_a_shell_wrapper_beside_another_preloaded_library(tool, unchanged, reference, model_argument):
    port = shlex.join([str(SCENARIOS), "script", model_argument])
    script = f"grep -c -m1 libanl /proc/self/maps; echo one | cat; exec env {port}"
    trace = unchanged("sh", "-c", script, env={"LD_PRELOAD": "libanl.so.1"})
    assert len(list(trace.glob("process-*"))) == 1
    assert_full_match(tool.compare(reference(), trace))


def test_libtorch_loaded_late(tool, unchanged, tmp_path):
    plugin = compile_c(tmp_path / "plugin.so", PLUGIN, "-shared", "-fPIC", *linked_to(LIBRARY.parent))
    trace = unchanged(compile_c(tmp_path / "loader", LOADER, "-ldl"), plugin)
    assert [op["op"] for op in tool.show(trace, "--operators")["operators"]] == [
        "aten::scalar_tensor",
        "aten::clone",
    ]


def test_eight_threads_keep_their_runs_apart(tool, unchanged, reference, model_argument):
    report = tool.compare(reference(8), unchanged(SCENARIOS, "threads", model_argument))
    assert_full_match(report)
    assert len(report["outputs"]) == 8


def test_forks_while_other_threads_record(tool, unchanged):
    trace = unchanged(SCENARIOS, "forks")
    processes = list(trace.glob("process-*"))
    assert len(processes) == 13
    assert tool.show(trace)["complete"]


def test_a_rough_host(tool, unchanged):
    shown = tool.show(unchanged(SCENARIOS, "rough-host", status=3))
    assert shown["complete"]
    assert "a meta tensor is recorded without values" in shown["notes"]


def test_a_rough_host_where_process_vm_readv_is_forbidden(tool, unchanged, tmp_path):
    refusal = "#include <errno.h>\nlong process_vm_readv(void) { errno = EPERM; return -1; }"
    sandbox = {"LD_PRELOAD": compile_c(tmp_path / "sandbox.so", refusal, "-shared", "-fPIC")}
    assert tool.show(unchanged(SCENARIOS, "rough-host", status=3, env=sandbox))["complete"]


@pytest.mark.parametrize(
    ("way", "status"),
    [("exit-from-thread", 4), ("_exit", 0), ("_exit-from-handler", 0), ("exec", 0), ("pthread_exit", 0)],
)
def test_an_orderly_end_leaves_a_whole_trace(tool, unchanged, reference, model_argument, way, status):
    trace = unchanged(SCENARIOS, "ending", model_argument, f"by={way}", status=status)
    assert_full_match(tool.compare(reference(), trace))


@pytest.mark.parametrize("arguments", [["by=failed-_exit"], ["by=exit", "inside"]])
def test_a_disorderly_end_is_no_match(tool, unchanged, reference, model_argument, arguments):
    report = tool.compare(reference(), unchanged(SCENARIOS, "ending", model_argument, *arguments, status=4))
    assert report["verdict"] == "inconclusive"
    assert report["coverage"]["missing"] == []


def test_a_daemon_closes_every_descriptor(tool, unchanged, reference, model_argument, tmp_path):
    trace = unchanged(SCENARIOS, "daemon", model_argument, f"files={tmp_path}")
    assert [path.stat().st_size for path in tmp_path.glob("own-*")] == [0] * 8
    assert_full_match(tool.compare(reference(2), trace))


def test_a_tensor_over_4_gib(tool, unchanged):
    trace = unchanged(SCENARIOS, "huge-tensor")
    assert tool.show(trace, "<model>:aten::sum")["tensors"][0]["recorded"]
    assert tool.show(trace, "<model>:aten::neg")["tensors"][0]["first"] == [0, 0, -7, 0]


def test_training_in_cpp(tool, unchanged):
    names = tool.names(unchanged(SCENARIOS, "training"))
    assert [(run, name) for run, name in names if name == "3"] == [(0, "3"), (1, "3"), (2, "3")]


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.head = nn.Conv2d(3, 4, 3), nn.Conv2d(3, 4, 3), nn.Linear(38, 2)

    def forward(self, x):
        left, right = torch.jit.fork(self.left, x), torch.jit.fork(self.right, x)
        return self.head(torch.jit.wait(left) * torch.jit.wait(right))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forked_torchscript_tasks_belong_to_their_run(tool, unchanged, record, tmp_path):
    model = seeded(Branches)
    torch.jit.script(model).save(tmp_path / "forks.pt")
    trace = unchanged(SCENARIOS, "script", f"model={tmp_path / 'forks.pt'}", "calls=3")
    assert {(run, name) for run in range(3) for name in ("left", "right", "head")} <= set(tool.names(trace))
    assert_full_match(tool.compare(record(lambda: [model(image(call)) for call in range(3)]), trace))


def test_python_workers_children_threads_and_training(tool, unchanged):
    trace = unchanged(*PYTHON_HOSTS, "loader", "children", "threads", "short_lived", "training")
    parent, forked_worker = all_processes(tool, trace)
    assert parent["complete"] and forked_worker["complete"]
    outputs = [tensor["run"] for tensor in parent["tensors"] if tensor["name"] == "<model>"]
    assert sorted(outputs) == list(range(2 + 1 + 8 + 20 + 2))
    assert (0, "blocks.1.norm") in {(tensor["run"], tensor["name"]) for tensor in forked_worker["tensors"]}


def returned(tool, trace):
    return [name for _, name in tool.names(trace) if name.startswith("<model>")]


def test_a_deleted_model_or_variable_is_freed_at_once(tool, unchanged):
    assert len(returned(tool, unchanged(*OBSERVANT_HOSTS, "deleted"))) == 4


def test_a_signal_handlers_exception_reaches_the_program_and_recording_goes_on(tool, unchanged):
    trace = unchanged(*OBSERVANT_HOSTS, "interrupted")
    assert tool.show(trace)["complete"]
    assert [name for _, name in tool.names(trace)[-5:]] == ["<input>:x", "first", "action", "last", "<model>"]


@pytest.mark.parametrize("pool", ["forked_pool", "spawned_pool"])
def test_a_terminated_pool_worker_leaves_a_whole_trace(tool, unchanged, reference, pool):
    assert_full_match(tool.compare(reference(3), unchanged(*OBSERVANT_HOSTS, pool)))


def test_a_worker_that_is_killed_in_its_next_task_does_not(tool, unchanged, reference):
    assert (
        tool.compare(reference(), unchanged(*OBSERVANT_HOSTS, "killed_worker"))["verdict"] == "inconclusive"
    )


def test_modules_that_are_equal_and_have_no_hash(tool, unchanged):
    names = tool.names(unchanged(*OBSERVANT_HOSTS, "unhashable"))
    assert [name for run, name in names if run == 0] == ["<input>:input", "0", "1", "2", "<model>"]


def test_stacks_warnings_tracebacks_and_profilers_show_nothing(tool, unchanged):
    names = tool.names(unchanged(*OBSERVANT_HOSTS, "frames", "traced"))
    assert [run for run, name in names if name == "action.last"] == [0, 1, 2]
    assert [name for _, name in names[-5:]] == ["<input>:x", "first", "action", "last", "<model>"]


def test_no_code_of_the_programs_values_is_run(tool, unchanged):
    assert returned(tool, unchanged(*OBSERVANT_HOSTS, "watched_values")) == ["<model>:lazy.scores"]


def test_the_recursion_limit_is_met_at_the_same_depth(unchanged):
    unchanged(*OBSERVANT_HOSTS, "deep", stops=True)


def test_compile_and_export(tool, unchanged, reference):
    trace = unchanged(*PYTHON_HOSTS, "compiled", "exported")
    shown = tool.show(trace)
    assert shown["complete"]
    assert shown["notes"] == ["torch.compile hides the modules of a model, and may fuse its operators"]
    assert tool.names(trace)[-2:][0][1] == "head"
    assert tool.compare(reference(2), trace)["verdict"] == "match"


@pytest.mark.slow
def test_inductor(tool, unchanged, reference):
    assert tool.compare(reference(2), unchanged(*PYTHON_HOSTS, "inductor"))["findings"] == []


def test_collectives_are_recorded_with_the_values_that_they_deliver(tool, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    environment = {"PYTHONPATH": TESTS, "GLOO_SOCKET_IFNAME": "lo"}
    tool.record(tmp_path / "ranks", *launch, "--nproc-per-node=2", PYTHON_HOSTS[1], "ranks", env=environment)
    with torch.no_grad():
        summed = sum(seeded(Shard).local(ramp((1, 4), rank)) for rank in range(2))
    expected = {
        "summed": summed,
        "started": 2 * summed,
        "gathered": 2 * summed + 1,
        "functional": 4 * summed + 2,
    }
    for name, values in expected.items():
        ranks = all_processes(tool, tmp_path / "ranks", name)
        assert len(ranks) == 2
        for process in ranks:
            assert process["tensors"][0]["first"] == pytest.approx(values[0].tolist()), name
    assert ranks_in(tool, tmp_path / "ranks") == ["0", "1"]
    operators = {op["op"] for op in tool.show(tmp_path / "ranks", "--operators")["operators"]}
    assert {"c10d::allreduce_", "c10d::allgather_", "_c10d_functional::all_reduce"} <= operators


def test_ranks_that_record_a_block_share_the_directory(tool, tmp_path):
    script = (
        "import layerdiff, networks, sys\n"
        "with layerdiff.record(sys.argv[1], force=True): networks.seeded()(networks.image())"
    )
    # As mpirun starts them.
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "PMIX_NAMESPACE": "job@1"}
    for rank in range(2):
        succeed(
            sys.executable, "-c", script, tmp_path / "t", env={**environment, "OMPI_COMM_WORLD_RANK": rank}
        )
    assert ranks_in(tool, tmp_path / "t") == ["0", "1"]

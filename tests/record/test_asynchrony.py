"""The hook's device code on a device that is as asynchronous as a GPU. It runs in processes of its own."""

import json
import re
import sys

import pytest
import standin
from networks import image, seeded
from product import BUILD, CHECKOUT, TESTS, assert_full_match, succeed

PATH = {"PYTHONPATH": f"{TESTS}:{BUILD / 'lib' / 'layerdiff' / 'python'}"}
SEEDS = 200


def run_programs(folder, *ignored):
    return json.loads(
        succeed(sys.executable, "-m", "standin.programs", folder, SEEDS, *ignored, env=PATH).stdout
    )


def test_seeded_programs_record_the_cpus_values_and_the_host_never_waits(tmp_path):
    result = run_programs(tmp_path)
    assert (result["differing"], result["waits"]) == ({}, 0)
    assert result["tensors"] > 50 * SEEDS


@pytest.mark.parametrize("ignored", [kind for kind in standin.IGNORED if kind != "nothing"])
def test_those_programs_show_a_missing_wait(tmp_path, ignored):
    assert run_programs(tmp_path, ignored)["differing"] != {}


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)"])
def test_a_program_that_ends_with_work_pending_leaves_a_whole_trace(tool, record, tmp_path, ending):
    program = f"""
import networks, os, standin, torch
device = standin.load()
model, x = networks.seeded().to(standin.NAME), networks.image().to(standin.NAME)
device.standin_stall(1200)
with torch.no_grad():
    model(x)
assert device.standin_host_waits() == 0
{ending}
"""
    tool.record(tmp_path / "port", sys.executable, "-c", program, env=PATH)
    reference, x = seeded(), image()
    assert_full_match(tool.compare(record(lambda: reference(x)), tmp_path / "port"))


def test_the_gpu_tests_pass_on_the_stand_in():
    command = [sys.executable, "-m", "pytest", "-q", "tests/record/test_devices.py", "-k", "on_cuda"]
    output = succeed(*command, cwd=CHECKOUT, env={"LAYERDIFF_TEST_DEVICE": standin.NAME}).stdout
    assert int(re.search(r"(\d+) passed", output)[1]) >= 12, output

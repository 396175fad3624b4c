"""Whatever happens to a trace's files, the answer is quick and nothing wrong passes for good."""

import json
import os
import random
import shutil
import struct

import pytest
import torch
from networks import image, seeded
from product import CHECKOUT, assert_full_match, execute, faults
from quantization import ports
from training.jobs import ADAM, Job


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    """A reference, and a candidate that agrees with it bit for bit in run 0 and up to rounding in run 1."""
    import layerdiff

    directory, model = tmp_path_factory.mktemp("whole"), seeded()
    for name, scale in (("reference", 1), ("candidate", 1 + 2**-22)):
        inputs = [image(0), image(1) * scale]
        with torch.no_grad(), layerdiff.record(directory / name):
            for x in inputs:
                model(x)
    return directory / "reference", directory / "candidate"


def frames(data):
    offset = 0
    while offset < len(data):
        size = 24 + struct.unpack_from("<I", data, offset + 8)[0]
        yield offset, size
        offset += size


def flip_bits(data, rng):
    for position in rng.sample(range(len(data)), rng.choice([1, 1, 2, 20])):
        data[position] ^= 1 << rng.randrange(8)


def truncate(data, rng):
    del data[rng.randrange(len(data)) :]


def overwrite_block(data, rng):
    start = rng.randrange(len(data))
    size = len(data[start : start + 512])
    data[start : start + size] = rng.choice([bytes(size), rng.randbytes(size)])


def shift(data, rng):
    start = rng.randrange(len(data))
    data[start : start + rng.randrange(9)] = rng.randbytes(rng.randrange(9))


def flip_header_bit(data, rng):
    offset, _ = rng.choice(list(frames(data)))
    data[offset + rng.randrange(24)] ^= 1 << rng.randrange(8)


def claim_absurd_size(data, rng):
    offset, _ = rng.choice(list(frames(data)))
    struct.pack_into("<I", data, offset + rng.choice([4, 8]), rng.choice([0, 1 << 24, 2**31, 2**32 - 1]))


def truncate_between_frames(data, rng):
    del data[rng.choice(list(frames(data)))[0] :]


ANY_FILE = [flip_bits, truncate, overwrite_block, shift]
CHUNK_FILE = [*ANY_FILE, flip_bits, flip_header_bit, claim_absurd_size, truncate_between_frames]


def corrupt(trace, rng):
    """Returns the file that it changed or removed."""
    chunks = sorted(trace.glob("*/*.chunk"))
    path = rng.choice(chunks) if rng.random() < 0.93 else trace / "layerdiff.json"
    original = path.read_bytes()
    if rng.random() < 0.03:
        path.unlink()
        return path
    while (data := bytearray(original)) and path.read_bytes() == original:
        rng.choice(CHUNK_FILE if path in chunks else ANY_FILE)(data, rng)
        path.write_bytes(data)
    return path


def compare(tool, reference, candidate, *flags, memory=1 << 30):
    # AddressSanitizer reserves terabytes.
    cap = [] if "LAYERDIFF_SANITIZED" in os.environ else ["prlimit", f"--data={memory}"]
    command = tool.executable, "compare", reference, candidate, "--json", *flags
    finished = execute(*cap, "timeout", 60, *command)
    assert finished.returncode in (0, 1, 2), finished.stderr
    return json.loads(finished.stdout)


def measured(report):
    keys = ("module", "run", "output", "identical", "max_abs", "rel_l2", "nan", "inf")
    return {str([layer[key] for key in keys]) for layer in report.get("layers", [])}


def reports_of_damage(tool, traces, seeds, directory, *flags):
    """Yields each seed, the file that it damaged in a copy of one trace, and the report."""
    for seed in seeds:
        rng, pair = random.Random(seed), list(traces)
        side = rng.randrange(2)
        pair[side] = shutil.copytree(pair[side], directory / "copy")
        yield seed, corrupt(pair[side], rng), compare(tool, *pair, *flags)
        shutil.rmtree(pair[side])


@pytest.mark.parametrize(
    "seeds", [range(30), pytest.param(range(30, 1000), marks=pytest.mark.slow)], ids=["sample", "rest"]
)
def test_seeded_corruptions_give_no_match_no_alarm_and_no_wrong_value(tool, traces, tmp_path, seeds):
    whole = compare(tool, *traces)
    assert_full_match(whole)
    for seed, path, report in reports_of_damage(tool, traces, seeds, tmp_path):
        if path.suffix == ".json" and report["verdict"] == "match":  # nothing depends on the recording's id
            assert measured(report) == measured(whole), seed
        else:
            assert (report["verdict"], report["findings"]) == ("inconclusive", []), seed
            assert report["doubts"], seed
            assert measured(report) <= measured(whole), seed


@pytest.mark.filterwarnings("ignore:.*(deprecated|reduce_range)")
@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 200), marks=pytest.mark.slow)], ids=["sample", "rest"]
)
@pytest.mark.parametrize("kind", ["static", "dynamic", "int4", "training"])
def test_damage_to_a_quantised_or_training_run_gives_no_match_and_no_alarm(
    tool, record, tmp_path, kind, seeds
):
    if kind == "training":
        traces = record(Job("cnn", **ADAM)), record(Job("cnn", **ADAM, fused=True))
    else:
        network, quantize = ports.SCHEMES[kind]
        model, x, batches = ports.seeded(network)
        port = quantize(model, batches)
        traces = record(lambda: model(x)), record(lambda: port(x))
    flags = "--allow", "quantization"
    assert compare(tool, *traces, *flags)["verdict"] == "match"
    for seed, path, report in reports_of_damage(tool, traces, seeds, tmp_path, *flags):
        assert report["findings"] == [], seed
        assert report["verdict"] == "inconclusive" or path.suffix == ".json", seed


def test_a_fault_is_still_found_beside_a_damaged_tensor(tool, traces, record):
    model = seeded()
    model.head.weight.data *= 1.01
    faulty = record(lambda: model(image(0)))
    (path,) = faulty.glob("*/tensors-1.chunk")
    data = bytearray(path.read_bytes())
    large = [offset + size // 2 for offset, size in frames(data) if size > 100_000]
    data[large[1]] ^= 1
    path.write_bytes(data)
    report = compare(tool, traces[0], faulty)
    assert faults(report) == [("head", "weights")]
    assert "tensors-1.chunk is damaged: a checksum does not match" in report["doubts"][0]
    compared = [layer["module"] for layer in report["layers"] if layer["run"] == 0]
    assert compared[:2] == ["stem.0", "stem.2"] and len(compared) == 17


@pytest.mark.parametrize("pattern", ["process-*", "*/events.chunk", "*/tensors-1.chunk"])
def test_a_link_out_of_the_trace_is_not_followed(tool, traces, tmp_path, pattern):
    copy = shutil.copytree(traces[0], tmp_path / "copy")
    (tmp_path / "latest").symlink_to(copy)
    assert_full_match(compare(tool, traces[0], tmp_path / "latest"))
    (path,) = copy.glob(pattern)
    path.symlink_to(path.rename(tmp_path / "outside"))
    report = compare(tool, traces[0], copy)
    assert report["verdict"] == "inconclusive" and "out of the trace" in str(report["doubts"])


@pytest.mark.parametrize("name", ["events.chunk", "tensors-1.chunk"])
def test_a_pipe_in_a_file_s_place_is_not_waited_for(tool, traces, tmp_path, name):
    (path,) = shutil.copytree(traces[0], tmp_path / "copy").glob(f"*/{name}")
    path.unlink()
    os.mkfifo(path)
    assert name in str(compare(tool, traces[0], tmp_path / "copy")["doubts"])


def test_a_damaged_process_is_not_passed_over(tool, traces, tmp_path):
    (process,) = shutil.copytree(traces[0], tmp_path / "copy").glob("process-*")
    (shutil.copytree(process, process.with_name("process-1")) / "events.chunk").write_bytes(bytes(100))
    report = compare(tool, traces[0], tmp_path / "copy")
    assert report["verdict"] == "inconclusive" and "process-1 is damaged" in str(report["doubts"])


def test_traces_larger_than_the_memory_cap_are_compared(tool, record):
    torch.manual_seed(0)
    model, x = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.ReLU()), torch.randn(1 << 25)
    pair = [record(lambda values=values: model(values)) for values in (x, x.nextafter(2 * x))]
    assert_full_match(compare(tool, *pair, memory=x.nbytes * 3 // 4))


def test_the_format_1_pair_still_matches(tool):
    report = compare(tool, CHECKOUT / "tests/format1/reference", CHECKOUT / "tests/format1/port")
    assert_full_match(report)
    assert report["coverage"]["compared"] == 7
    # The first element of `fc`, by the formulas in that directory's README.
    first = sum((i * 7 % 13 - 6) / 4 * (i * 5 % 11 - 5) / 8 for i in range(32)) - 2
    assert report["layers"][0]["worst"] == {"index": [0, 0], "reference": first, "candidate": first}

"""Making a sketch, and what becomes of a file that is not the one that was made."""

import ctypes
import random
import shutil

import layerdiff
import numpy
import pytest
from product import TESTS, faults
from small_programs import assert_match, base, calls


@pytest.fixture
def trace(record):
    return record(calls(base))


@pytest.fixture
def sketch(trace, tmp_path):
    return layerdiff.sketch(trace, tmp_path / "new folder" / "ref.sketch")


class Hash(ctypes.Structure):
    _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]


def sealed(body):
    hasher = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    hasher.restype = Hash
    return body + bytes(hasher(body, ctypes.c_size_t(len(body)))) + b"LDSKETCH"


def refusal(tool, *arguments):
    finished = tool(*arguments)
    assert (finished.returncode, finished.stdout) == (2, "")
    return finished.stderr


def test_a_sketch_of_format_1_gives_the_result_of_its_trace(tool):
    port = TESTS / "format1" / "port"
    report = tool.compare(TESTS / "sketch1" / "reference.sketch", port)
    assert_match(report)
    assert report["coverage"] == tool.compare(TESTS / "format1" / "reference", port)["coverage"]


def test_it_needs_its_trace_no_longer_and_is_made_alike_each_time(trace, sketch, record):
    first = sketch.read_bytes()
    assert layerdiff.sketch(trace, sketch).read_bytes() == first == sealed(first[:-24])
    shutil.rmtree(trace)
    assert_match(layerdiff.assert_match(sketch, record(calls(base))))
    assert [path.name for path in sketch.parent.iterdir()] == ["ref.sketch"]


def test_it_keeps_the_outputs_and_says_what_it_lacks(trace, sketch):
    assert numpy.array_equal(layerdiff.open(sketch)["<model>"], layerdiff.open(trace)["<model>"])
    with pytest.raises(layerdiff.ReadError, match="not in the sketch"):
        layerdiff.open(sketch)["a.weight"]


def test_it_keeps_added_arrays(tool, record, tmp_path):
    def program(value):
        return lambda: (calls(base)(), layerdiff.add("boxes", numpy.full(500, value)))

    sketch = layerdiff.sketch(record(program(1.0)), tmp_path / "ref.sketch")
    assert_match(tool.compare(sketch, record(program(1.0))))
    assert [module for module, _ in faults(tool.compare(sketch, record(program(2.0))))] == ["boxes"]


def test_any_damage_is_named(tool, trace, sketch):
    intact, draw = sketch.read_bytes(), random.Random(0)
    places = [0, 8, 12, len(intact) - 24, len(intact) - 1, *draw.sample(range(len(intact)), 10)]
    damaged = [intact[:at] + bytes([intact[at] ^ 16]) + intact[at + 1 :] for at in places]
    damaged += [intact[:at] for at in (8, 30, len(intact) // 2, len(intact) - 1)]
    damaged += [intact.replace(b"\n", b"\r\n"), intact + b"\n", intact + intact]
    for contents in damaged:
        sketch.write_bytes(contents)
        assert "ref.sketch is damaged" in refusal(tool, "compare", sketch, trace)
    assert tool.compare(sketch, trace)["verdict"] == "inconclusive"


def test_a_sealed_file_of_nonsense_is_refused(tool, trace, sketch):
    body = sketch.read_bytes()[:-24]
    for contents in body[:12], body[:-5], body[:12] + bytes(100):
        sketch.write_bytes(sealed(contents))
        assert "is damaged" in refusal(tool, "compare", sketch, trace)


def test_a_later_format_asks_for_an_upgrade(tool, trace, sketch):
    body = sketch.read_bytes()[:-24]
    sketch.write_bytes(sealed(body[:8] + (2).to_bytes(4, "little") + body[12:]))
    assert "sketch format 2 and this layerdiff reads up to 1; upgrade" in refusal(
        tool, "compare", sketch, trace
    )


def test_it_is_refused_where_it_cannot_serve(tool, trace, sketch, tmp_path):
    assert "can only be the reference" in refusal(tool, "compare", trace, sketch)
    assert "use the whole trace" in refusal(tool, "compare", sketch, trace, "--atol", "1e-4")
    assert "is a sketch already" in refusal(tool, "sketch", sketch, "-o", tmp_path / "again")


def test_it_replaces_no_other_file(tool, trace, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    assert "exists and is no sketch" in refusal(tool, "sketch", trace, "-o", notes)
    assert "needs the name of a file" in refusal(tool, "sketch", trace, "-o", tmp_path)
    assert notes.read_text() == "mine"


@pytest.mark.parametrize("name", ["events.chunk", "tensors-1.chunk"])
def test_a_damaged_trace_gives_none_and_leaves_the_earlier_one(trace, sketch, name):
    before, (chunk,) = sketch.read_bytes(), trace.glob(f"*/{name}")
    chunk.write_bytes(chunk.read_bytes()[:-3] + b"xyz")
    with pytest.raises(layerdiff.ReadError, match="damaged"):
        layerdiff.sketch(trace, sketch)
    assert sketch.read_bytes() == before

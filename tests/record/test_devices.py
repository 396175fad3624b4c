"""The same tests on a CPU and on a GPU. They need only PyTorch; scripts/test-gpu.sh runs them."""

import pytest
import standin
import torch
from devices import ACCELERATOR, needs_accelerator, needs_cuda
from networks import image, ramp, seeded
from product import SCENARIOS, assert_full_match, faults, succeed
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


def through(device):
    """How `compare` is told to compute there. `cpu:0` is the CPU through LibTorch."""
    preload = {"LD_PRELOAD": standin.LIBRARY} if device == standin.NAME else {}
    return ["--device", f"{device}:0"], preload


@pytest.fixture
def reference_on(record):
    def recorded(device):
        model = seeded().to(device)
        return record(lambda: [model(image(call).to(device)) for call in range(2)])

    return recorded


@pytest.fixture
def port(tool, archives, device, tmp_path):
    def recorded(scenario, *arguments):
        archive = archives["scripted"]
        command = [
            SCENARIOS,
            scenario,
            f"model={archive}",
            f"weights={archive}",
            f"device={device}",
            "calls=2",
            "no-onednn",
            *arguments,
        ]
        assert tool.record(tmp_path / "port", *command) == succeed(*command).stdout
        assert tool.show(tmp_path / "port", "head")["tensors"][0]["device"].startswith(device)
        return tmp_path / "port"

    return recorded


@pytest.mark.parametrize("scenario", ["network", "script"])
def test_a_binary_matches_references_from_both_devices(tool, port, reference_on, device, scenario):
    trace = port(scenario)
    for place in {"cpu", device}:
        report = tool.compare(reference_on(place), trace)
        assert (report["verdict"], report["findings"]) == ("match", [])
        if scenario == "network":  # on a GPU, TorchScript fuses operators from the second call on
            assert_full_match(report)


def test_a_side_stream_is_recorded_in_order(tool, port, reference_on):
    assert_full_match(tool.compare(reference_on("cpu"), port("network", "side-stream")))


def test_a_planted_fault_is_found(tool, port, reference_on, device):
    assert faults(tool.compare(reference_on(device), port("network", "eps=0.001"))) == [
        ("blocks.1.norm", "argument")
    ]


def test_libtorch_computes_the_analyzers_own_metrics(tool, port, reference_on, device):
    traces = reference_on("cpu"), port("network", "eps=0.001")
    flags, variables = through(device)
    own, through_libtorch = tool.compare(*traces), tool.compare(*traces, *flags, env=variables)
    assert faults(own) == faults(through_libtorch) != []
    for mine, theirs in zip(own["layers"], through_libtorch["layers"], strict=True):
        assert all(mine[key] == theirs[key] for key in ("module", "max_abs", "worst", "nan", "inf"))
        assert [mine["rel_l2"], mine["cosine"]] == pytest.approx(
            [theirs["rel_l2"], theirs["cosine"]], rel=1e-9
        )


class Tagger(nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        self.lstm, self.batch_first = nn.LSTM(4, 4), batch_first

    def forward(self, x):
        packed = pack_padded_sequence(x, torch.tensor([3, 2, 2]), self.batch_first)
        return pad_packed_sequence(self.lstm(packed)[0])[0]


def test_replay_leaves_a_packed_sequences_lengths_on_the_host(tool, record, device):
    reference, port, x = seeded(Tagger, True), seeded(Tagger, False).to(device), ramp((3, 3, 4))
    flags, variables = through(device)
    report = tool.compare(
        record(lambda: reference(x)), record(lambda: port(x.to(device))), *flags, env=variables
    )
    assert [(finding["cause"], finding["proved"]) for finding in report["findings"]] == [("argument", True)]
    assert [note for note in report["notes"] if "not replayed" in note] == []


class Stateful(nn.Module):
    """No operator announces the writes to its buffers."""

    def __init__(self):
        super().__init__()
        self.norm, self.look = nn.BatchNorm1d(4), nn.Identity()
        self.register_buffer("cache", torch.zeros(8, 4))

    def forward(self, x):
        for _ in range(2):
            x = self.norm(x + 1)
            self.look(self.norm.running_mean)
        return self.cache + self.norm.running_mean


def test_buffers_that_change_unannounced_are_read_again(tool, record, device):
    model, seen = Stateful().to(device), []
    model.look.register_forward_hook(lambda module, inputs, output: seen.append(output.tolist()))

    def program():
        for call in range(3):
            seen.append(model(ramp((2, 4), call).to(device)).flatten()[:8].tolist())
            with standin.unannounced():
                model.cache.index_copy_(0, torch.tensor([0]).to(device), ramp((1, 4), call).to(device))

    trace = record(program)
    shown = [tensor["first"] for name in ("look", "<model>") for tensor in tool.show(trace, name)["tensors"]]
    assert sorted(shown) == sorted(seen)


class Caching(nn.Module):
    def __init__(self, room, start=0):
        super().__init__()
        self.key, self.room, self.start = nn.Linear(4, 4), room, start

    def forward(self, x):
        keys = self.key(x)
        if self.room:
            rows = torch.arange(self.start, self.start + len(x), device=x.device)
            keys = x.new_zeros(self.room, 4).index_copy_(0, rows, keys)
        return {"scores": x @ keys[self.start : self.start + len(x)].T, "cache": [keys]}


@pytest.mark.parametrize(("start", "verdict"), [(0, "match"), (1, "diverged")])
def test_a_cache_with_spare_room_is_held_to_one_that_grows(judge, device, start, verdict):
    reference, port, x = seeded(Caching, 0), seeded(Caching, 7, start).to(device), ramp((3, 4))
    assert judge(lambda: reference(x), lambda: port(x.to(device)))["verdict"] == verdict


def test_weights_that_share_a_storage_keep_their_names(tool, device, tmp_path):
    tool.record(tmp_path / "port", SCENARIOS, "flat-weights", f"device={device}")
    shapes = {"weight_ih_l0": [8, 3], "weight_hh_l0": [8, 2], "bias_ih_l0": [8], "bias_hh_l0": [8]}
    for name, shape in shapes.items():
        assert tool.show(tmp_path / "port", f"lstm.{name}")["tensors"][0]["shape"] == shape


@needs_cuda
def test_values_overwritten_at_once_by_several_streams_and_devices_on_cuda(tool, record):
    streams = 2

    class Overwrite(torch.nn.Module):
        def forward(self, x):
            return [(x + step).mul_(2).add_(1) for step in range(20)]

    def program():
        for index in range(torch.cuda.device_count()):
            for _ in range(streams):
                with torch.cuda.stream(torch.cuda.Stream(index)):
                    Overwrite()(torch.zeros(1 << 20, device=index))

    tensors = tool.show(record(program, buffer="4M"), "<model>")["tensors"]
    expected = [[2 * step + 1] * 8 for step in range(20)] * streams * torch.cuda.device_count()
    assert [tensor["first"] for tensor in tensors] == expected


@needs_cuda
def test_recording_does_not_wait_for_the_gpu_on_cuda(record):
    model, x = seeded().cuda(), image().cuda()

    def program():
        model(x)
        torch.cuda._sleep(2 * 10**9)  # cycles: about a second
        asleep = torch.cuda.current_stream().record_event()
        model(x)
        assert not asleep.query()

    record(program)


@needs_accelerator
def test_cudnns_default_tf32_is_noted_and_hides_no_mistake_on_cuda(tool, record, reference_on):
    reference, model = reference_on("cpu"), seeded().to(ACCELERATOR)
    report = tool.compare(reference, reference_on(ACCELERATOR))
    assert_full_match(report)
    assert [note for note in report["notes"] if "TF32" in note and "the candidate" in note] != []

    model.blocks[1].conv.weight.data *= 1.0001  # less than TF32 rounds
    port = record(lambda: [model(image(call).to(ACCELERATOR)) for call in range(2)])
    assert faults(tool.compare(reference, port)) == [("blocks.1.conv", "weights")]


@needs_accelerator
def test_tf32_turned_off_on_one_side_is_a_listed_difference_on_cuda(tool, reference_on):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        reference = reference_on(ACCELERATOR)
    report = tool.compare(reference, reference_on(ACCELERATOR))
    assert_full_match(report)
    assert {"setting": "tf32.convolution", "reference": "off", "candidate": "on"} in report["differences"]


@needs_accelerator
def test_a_traced_convolution_keeps_its_tf32_when_the_port_turns_that_off_on_cuda(
    tool, archives, reference_on, tmp_path
):
    port = [SCENARIOS, "script", f"model={archives['traced']}", f"device={ACCELERATOR}", "calls=2"]
    tool.record(tmp_path / "port", *port)
    report = tool.compare(reference_on("cpu"), tmp_path / "port")
    assert (report["verdict"], report["findings"]) == ("match", [])


@needs_accelerator
def test_tf32_products_are_a_choice_and_so_a_finding_on_cuda(tool, archives, reference_on, tmp_path):
    port = [SCENARIOS, "network", f"weights={archives['scripted']}", f"device={ACCELERATOR}", "calls=2"]
    tool.record(tmp_path / "port", *port, "tf32")
    for reference in (reference_on("cpu"), reference_on(ACCELERATOR)):
        assert [cause for _, cause in faults(tool.compare(reference, tmp_path / "port"))] == ["precision"]
        assert tool.compare(reference, tmp_path / "port", "--allow", "precision")["verdict"] == "match"


@needs_cuda
def test_graph_capture_works_and_is_noted_on_cuda(tool, record):
    model, x, results = seeded().cuda(), image().cuda(), []

    def program():
        model(x)  # its copies may still be on their way when the capture begins
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = model(x)
        for call in (1, 2):
            x.copy_(image(call))
            graph.replay()
            results.append((torch.nn.PReLU(init=1).cuda()(output).cpu(), model(x).cpu()))

    trace = record(program)
    for replayed, eager in results:
        torch.testing.assert_close(replayed, eager)
    assert any(note.startswith("run 1 was captured into a CUDA graph") for note in tool.show(trace)["notes"])
    seen = {tensor["run"]: tensor["first"] for tensor in tool.show(trace, "<model>")["tensors"]}
    assert [seen[2], seen[4]] == [replayed.flatten()[:8].tolist() for replayed, _ in results]

"""The same tests on a CPU and on a GPU. They need only PyTorch; scripts/test-gpu.sh runs them."""

import pytest
import torch
from networks import image, seeded
from product import SCENARIOS, assert_full_match, faults, succeed

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(
    params=[pytest.param("cpu", id="on_cpu"), pytest.param("cuda", id="on_cuda", marks=needs_cuda)]
)
def device(request):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield request.param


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
    own, through_libtorch = tool.compare(*traces), tool.compare(*traces, "--device", f"{device}:0")
    assert faults(own) == faults(through_libtorch) != []
    for mine, theirs in zip(own["layers"], through_libtorch["layers"], strict=True):
        assert all(mine[key] == theirs[key] for key in ("module", "max_abs", "worst", "nan", "inf"))
        assert [mine["rel_l2"], mine["cosine"]] == pytest.approx(
            [theirs["rel_l2"], theirs["cosine"]], rel=1e-9
        )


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


@needs_cuda
def test_tf32_on_one_side_is_no_fault_on_cuda(tool, record, reference_on):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        candidate = reference_on("cuda")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        report = tool.compare(reference_on("cuda"), candidate)
    assert (report["verdict"], report["findings"]) == ("match", [])
    assert {"setting": "tf32.convolution", "reference": "off", "candidate": "on"} in report["differences"]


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

"""The operators that only a GPU runs are replayed by their portable meaning."""

import sys

import pytest
import torch
from device_kernels import LAYERS, Attention, Norm, Packed, Residual, available_on_the_cpu
from networks import seeded
from product import faults, succeed
from torch import nn

FORMS = [pytest.param(layer, form, id=f"{layer.__name__}-{form}") for layer in LAYERS for form in layer.FORMS]


class Host(nn.Module):
    def __init__(self, layer, form, wrong):
        super().__init__()
        self.before = nn.Linear(layer.SHAPE[-1], layer.SHAPE[-1])
        self.layer, self.after = layer(form, wrong), nn.Tanh()

    def forward(self, x):
        return self.after(self.layer(self.before(x)))


@pytest.fixture
def report_on(judge, device):
    def report(layer, form, wrong):
        # Fused attention takes no float32 on a GPU.
        dtype = torch.half if device == "cuda" and issubclass(layer, Attention) else torch.float
        reference = seeded(Host, layer, "", False).to(dtype)
        port = seeded(Host, layer, form, wrong).to(device, dtype)
        x = torch.randn(layer.SHAPE, dtype=dtype)
        with available_on_the_cpu():
            return judge(lambda: reference(x), lambda: port(x.to(device)))

    return report


@pytest.mark.parametrize(("layer", "form"), FORMS)
def test_a_correct_port_matches_by_replay(report_on, layer, form):
    report = report_on(layer, form, False)
    assert (report["verdict"], report["findings"], report["warnings"]) == ("match", [], [])
    assert [note for note in report["notes"] if "not replayed" in note] == []


@pytest.mark.parametrize(("layer", "form"), FORMS)
def test_a_wrong_argument_is_proved(report_on, layer, form):
    report = report_on(layer, form, True)
    ((module, cause),) = faults(report)
    assert (module.split(".")[0], cause, report["findings"][0]["proved"]) == ("layer", "argument", True)


@pytest.mark.parametrize("layer", [Residual, Packed])
def test_the_page_and_the_reproduction_take_steps_without_recorded_values(tool, report_on, tmp_path, layer):
    report_on(layer, layer.FORMS[0], True)
    files = ["--html", tmp_path / "report.html", "--repro", tmp_path / "repro"]
    assert tool("compare", tmp_path / "recorded-0", tmp_path / "recorded-1", *files).returncode == 1
    assert "cannot be run again" not in (tmp_path / "repro" / "repro.py").read_text()
    assert "max abs" in succeed(sys.executable, tmp_path / "repro" / "repro.py").stdout


def test_a_norm_that_updates_its_statistics_is_in_training_mode(report_on):
    assert faults(report_on(Norm, "_batch_norm_with_update", False)) == [("layer", "training-mode")]


def test_the_report_and_the_list_of_operators_keep_the_programs_own_name(tool, report_on, tmp_path):
    (finding,) = report_on(Norm, "cudnn_batch_norm", True)["findings"]
    assert finding["operators"]["candidate"] == ["aten::cudnn_batch_norm"]
    assert "aten::cudnn_batch_norm" in tool("show", tmp_path / "recorded-1", "--operators").stdout


def test_a_first_state_of_ones_is_no_misread_mask(judge):
    class Unrolled(nn.Module):
        def __init__(self, is_port):
            super().__init__()
            self.embed, self.cell, self.is_port = nn.Linear(8, 8), nn.GRUCell(8, 8), is_port

        def forward(self, x):
            cell, state = self.cell, x.new_full((3, 8), float(self.is_port))
            for step in self.embed(x):
                if not self.is_port:
                    state = cell(step, state)
                    continue
                products = step @ cell.weight_ih.t(), state @ cell.weight_hh.t()
                state, _ = torch.ops.aten._thnn_fused_gru_cell(*products, state, cell.bias_ih, cell.bias_hh)
            return state

    reference, port, x = seeded(Unrolled, False), seeded(Unrolled, True), torch.randn(3, 3, 8)
    with available_on_the_cpu():
        (finding,) = judge(lambda: reference(x), lambda: port(x))["findings"]
    assert (finding["message"], finding["proved"]) == ("fill_value is 1 here and 0 in the reference", True)

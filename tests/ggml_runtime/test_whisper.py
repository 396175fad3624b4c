"""whisper.cpp's encoder and decoder, on small seeded models."""

import pytest
import torch
from product import faults, succeed

from .models import ALLOWED, installed
from .whispering import seeded_whisper, transcribe, whisper_command, whisper_tensors, write_whisper

TOKENS = [3, 9, 27, 81]


@pytest.fixture
def compare(tool, record, tmp_path):
    def compared(
        frames=100, attention="unfused", tokens=(), tensor=None, change=None, other_mel=None, kind=None
    ):
        model = seeded_whisper(frames)
        mel, tensors = 0.4 * torch.randn(1, 80, frames), whisper_tensors(model)
        if tensor:
            tensors[tensor] = change(tensors[tensor])
        file = write_whisper(tmp_path / "model.bin", model.config, tensors)
        if kind:
            succeed(installed("whisper-quantize", "WHISPER_CPP"), file, file := tmp_path / "small.bin", kind)
        command = whisper_command(file, other_mel(mel) if other_mel else mel, attention, tokens)
        assert tool.record(tmp_path / "port", *command) == succeed(*command).stdout
        return tool.compare(record(lambda: transcribe(model, mel, tokens)), tmp_path / "port", *ALLOWED)

    return compared


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"tokens": TOKENS},
        {"tokens": TOKENS, "kind": "q4_0"},
        {"tokens": TOKENS, "frames": 512, "attention": "flash"},
    ],
)
def test_a_conversion_matches(compare, case):
    report = compare(**case)
    assert (report["verdict"], report["coverage"]["missing"]) == ("match", [])


def test_flash_attention_that_sees_its_padding_is_a_finding(compare):
    report = compare(attention="flash")
    assert faults(report) == [("model.encoder.layers.0.self_attn", "argument")]
    assert "attends to position 50" in report["findings"][0]["message"]


@pytest.mark.parametrize(
    ("tensor", "change", "module"),
    [
        ("encoder.conv2.weight", lambda kernel: kernel.flip(-1), "model.encoder.conv2"),
        ("encoder.blocks.1.attn.out.weight", torch.t, "model.encoder.layers.1.self_attn.out_proj"),
        (
            "decoder.blocks.1.cross_attn.value.bias",
            torch.zeros_like,
            "model.decoder.layers.1.encoder_attn.v_proj",
        ),
    ],
)
def test_a_wrong_tensor_is_placed(compare, tensor, change, module):
    assert faults(compare(tokens=TOKENS, tensor=tensor, change=change)) == [(module, "weights")]


@pytest.mark.parametrize(
    ("other", "cause"),
    [(lambda mel: 4 * mel - 4, "input-scale"), (lambda mel: mel.roll(1, -1), "input-values")],
)
def test_another_mel_is_a_fault_of_the_input(compare, other, cause):
    assert faults(compare(other_mel=other)) == [("<input>", cause)]

"""A hand-written GPT-2 with no modules, no batch dimension and a preallocated cache, against `generate`."""

import pytest
import torch
import transformers
from product import faults

PROMPT = [464, 3139, 286, 4881, 318]
NEW_TOKENS = 2
HEADS, HEAD_SIZE = 12, 64


def normalise(x, gain, shift):
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5) * gain + shift


class Decoder:
    def __init__(self, model, mistake=None):
        self.weights = {name: tensor.clone() for name, tensor in model.transformer.state_dict().items()}
        self.keys, self.values = (torch.zeros(6, HEADS, 32, HEAD_SIZE) for _ in range(2))
        self.mistake = mistake

    def pair(self, name):
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def dense(self, x, name):
        weight, bias = self.pair(name)
        return x @ weight + bias

    def attend(self, x, block, start):
        end = start + len(x)
        q, k, v = (
            self.dense(x, f"h.{block}.attn.c_attn").view(len(x), 3, HEADS, HEAD_SIZE).permute(1, 2, 0, 3)
        )
        self.keys[block, :, start:end], self.values[block, :, start:end] = k, v
        scale = 1 / 16 if (self.mistake, block) == ("scale", 2) else 1 / 8
        scores = q @ self.keys[block, :, :end].transpose(1, 2) * scale
        scores = scores + torch.full((len(x), end), -torch.inf).triu(start + 1)
        mixed = scores.softmax(-1) @ self.values[block, :, :end]
        return self.dense(mixed.transpose(0, 1).reshape(len(x), -1), f"h.{block}.attn.c_proj")

    def step(self, tokens, start):
        position = 0 if self.mistake == "position" else start
        x = (
            self.weights["wte.weight"][torch.tensor(tokens)]
            + self.weights["wpe.weight"][position : position + len(tokens)]
        )
        for block in range(6):
            x = x + self.attend(normalise(x, *self.pair(f"h.{block}.ln_1")), block, start)
            hidden = self.dense(normalise(x, *self.pair(f"h.{block}.ln_2")), f"h.{block}.mlp.c_fc")
            form = "none" if (self.mistake, block) == ("gelu", 4) else "tanh"
            x = x + self.dense(torch.nn.functional.gelu(hidden, approximate=form), f"h.{block}.mlp.c_proj")
        return int((normalise(x, *self.pair("ln_f"))[-1] @ self.weights["wte.weight"].t()).argmax())

    def generate(self):
        self.step([0], 0)
        token = self.step(PROMPT, 0)
        for made in range(NEW_TOKENS - 1):
            token = self.step([token], len(PROMPT) + made)


@pytest.fixture(scope="module")
def model():
    return transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()


@pytest.fixture
def report_for(judge, model):
    def generate():
        model.generate(torch.tensor([PROMPT]), max_new_tokens=NEW_TOKENS, do_sample=False, pad_token_id=0)

    return lambda mistake: judge(generate, Decoder(model, mistake).generate)


def test_the_port_matches_at_every_step(report_for):
    report = report_for(None)
    assert (report["verdict"], report["findings"]) == ("match", [])
    assert [output["run"] for output in report["outputs"]] == list(range(NEW_TOKENS))
    assert report["coverage"]["compared"] >= 0.9 * report["coverage"]["reference"]


@pytest.mark.parametrize(
    ("mistake", "module", "run"),
    [
        ("scale", "transformer.h.2.attn", 0),
        ("gelu", "transformer.h.4.mlp.act", 0),
        ("position", "transformer.wpe", 1),
    ],
)
def test_a_mistake_is_found_at_its_module_and_step(report_for, mistake, module, run):
    report = report_for(mistake)
    assert faults(report) == [(module, "argument")]
    assert report["findings"][0]["run"] == run

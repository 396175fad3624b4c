"""Pretrained models, each with its calls and what an export of it needs."""

import dataclasses
import functools
from collections.abc import Callable

import timm
import torch
import transformers

from onnx_runtime.exporting import export
from onnx_runtime.models import noise

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PROMPT = [464, 3139, 286, 4881, 318]
SENTENCES = ["An export should compute what its model does.", "Does it?"]


@dataclasses.dataclass
class Job:
    model: torch.nn.Module
    use: Callable  # runs the reference
    export: Callable  # takes a path, and whether to use the newer exporter
    exported: bytes = b""

    def plain(self, path):
        """The older exporter's file, which is made once."""
        self.exported = self.exported or self.export(path).read_bytes()
        path.write_bytes(self.exported)
        return path

    def inputs(self):
        """Of the reference's last call."""
        calls = []
        with self.model.register_forward_pre_hook(lambda _, *given: calls.append(given), with_kwargs=True):
            self.use()
        return dict(enumerate(calls[-1][0])) | calls[-1][1]


class Positional(torch.nn.Module):
    """The exporters want plain tensors in and out."""

    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *tensors):
        return self.call(self.model, *tensors)


def resnet():
    model, image = timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), noise(1, 3, 224, 224)
    return Job(model, lambda: model(image), functools.partial(export, model, {"image": image}))


def minilm():
    model = transformers.AutoModel.from_pretrained(MINILM).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    example = dict(tokenizer(["a", "b c", "d e f"], padding=True, return_tensors="pt"))
    plain = Positional(model, lambda it, *tensors: it(**dict(zip(example, tensors, strict=True))).to_tuple())
    free = {name: [0, 1] for name in example}
    outputs = ["last_hidden_state", "pooler_output"]
    return Job(
        model,
        lambda: model(**tokens).last_hidden_state.mean(1),
        functools.partial(export, plain, example, free=free, outputs=outputs),
    )


def whisper_encoder():
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder.eval()
    features = noise(1, 80, 3000) / 2
    plain = Positional(model, lambda it, mel: it(mel).last_hidden_state)
    return Job(model, lambda: model(features), functools.partial(export, plain, {"input_features": features}))


def step_with_cache(model, ids, mask, positions, *past):
    cache = transformers.DynamicCache(config=model.config)
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    result = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True)
    return result.logits, *(
        it for layer in result.past_key_values.layers for it in (layer.keys, layer.values)
    )


def distilgpt2():
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    prompt = torch.tensor([PROMPT])
    parts = [f"{layer}.{kind}" for layer in range(model.config.n_layer) for kind in ("key", "value")]
    example = {"input_ids": prompt[:, :3], "attention_mask": torch.ones(1, 7, dtype=torch.long)}
    example |= {"position_ids": torch.arange(4, 7)[None]}
    example |= {f"past_key_values.{part}": noise(1, 12, 4, 64) for part in parts}
    free = {name: [2 if name.startswith("past") else 1] for name in example}
    outputs = ["logits", *(f"present.{part}" for part in parts)]
    return Job(
        model,
        lambda: model.generate(prompt, max_new_tokens=3, do_sample=False, pad_token_id=0),
        functools.partial(export, Positional(model, step_with_cache), example, free=free, outputs=outputs),
    )

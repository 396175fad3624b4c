"""The checkpoints that the decoder ports run, and the faults that can be planted in them."""

import sys
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download

from .programs import PORTS


@dataclass(frozen=True)
class Fault:
    family: str
    name: str
    # Every module that is to blame, in execution order. {} stands for the layer.
    modules: tuple[str, ...]
    # Some mistakes have more than one true description. The first is the best.
    causes: tuple[str, ...]
    step: int = 0

    def __str__(self):
        return f"{self.family}-{self.name}"

    def arguments(self, layer):
        return [self.name, layer] if "{}" in self.modules[0] else [self.name]

    def blamed(self, layer):
        return [module.format(layer) for module in self.modules]


@dataclass(frozen=True)
class Decoder:
    family: str
    checkpoint: Path
    prompt: str

    def reference(self, tokens):
        return [sys.executable, Path(__file__).with_name("generate.py"), self.checkpoint, self.prompt, tokens]

    def port(self, tokens, *fault):
        return [PORTS, self.family, self.checkpoint, self.prompt, tokens, *fault]


def pretrained(family):
    name, prompt = {
        "gpt2": ("distilbert/distilgpt2", "464,3139,286,4881,318"),
        "llama": ("HuggingFaceTB/SmolLM2-135M-Instruct", "6403,1980,253,655,28,665,436"),
    }[family]
    hf_hub_download(name, "config.json")
    return Decoder(family, Path(hf_hub_download(name, "model.safetensors")).parent, prompt)


def seeded(family, directory):
    common = {"vocab_size": 211, "bos_token_id": None, "eos_token_id": None, "initializer_range": 0.15}
    if family == "gpt2":
        config = transformers.GPT2Config(n_layer=3, n_embd=48, n_head=4, n_positions=64, **common)
    else:
        config = transformers.LlamaConfig(
            num_hidden_layers=3,
            hidden_size=96,
            intermediate_size=112,
            num_attention_heads=6,
            num_key_value_heads=2,
            rope_parameters={"rope_type": "default", "rope_theta": 100000.0},
            tie_word_embeddings=True,
            **common,
        )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        if parameter.dim() == 1:  # gains and biases start out all equal
            parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(directory)
    return Decoder(family, directory, "17,101,5,64,200")


_BLOCK, _LAYER = "transformer.h.{}", "model.layers.{}"
_ATTN, _SELF_ATTN = (f"{_BLOCK}.attn",), (f"{_LAYER}.self_attn",)
_ROTARY = ("model.rotary_emb",)

FAULTS = [
    Fault("gpt2", "scale-by-width", _ATTN, ("argument",)),
    Fault("gpt2", "no-mask", _ATTN, ("operator", "argument")),
    Fault("gpt2", "mask-diagonal", _ATTN, ("argument", "operator")),
    Fault("gpt2", "softmax-dim", _ATTN, ("argument",)),
    Fault("gpt2", "keys-for-values", _ATTN, ("operator", "layout")),
    Fault("gpt2", "split-by-view", _ATTN, ("layout",)),
    Fault("gpt2", "merge-by-view", _ATTN, ("layout",)),
    Fault("gpt2", "cache-slot", _ATTN, ("argument", "layout"), step=1),
    Fault("gpt2", "cache-length", _ATTN, ("argument", "layout"), step=1),
    Fault("gpt2", "position-restarts", ("transformer.wpe",), ("argument",), step=1),
    Fault("gpt2", "exact-gelu", (f"{_BLOCK}.mlp.act",), ("argument", "operator")),
    Fault("gpt2", "residual-after-norm", (_BLOCK,), ("operator",)),
    Fault("gpt2", "bias-not-loaded", (f"{_BLOCK}.mlp.c_fc",), ("weights",)),
    Fault("gpt2", "untransposed", (f"{_BLOCK}.attn.c_proj",), ("weights",)),
    Fault("gpt2", "norms-exchanged", (f"{_BLOCK}.ln_1", f"{_BLOCK}.ln_2"), ("weights",)),
    Fault("llama", "no-scale", _SELF_ATTN, ("argument", "operator")),
    Fault("llama", "groups-tiled", _SELF_ATTN, ("layout",)),
    Fault("llama", "rows-not-interleaved", _SELF_ATTN, ("layout", "operator")),
    Fault("llama", "cached-before-rotation", _SELF_ATTN, ("operator",), step=1),
    Fault("llama", "rotary-base", _ROTARY, ("argument", "weights")),
    Fault("llama", "rotary-offset", _ROTARY, ("argument",), step=1),
    Fault("llama", "eps", (f"{_LAYER}.input_layernorm",), ("argument",)),
    Fault("llama", "gain-used-twice", (f"{_LAYER}.post_attention_layernorm",), ("weights",)),
    Fault("llama", "previous-layer", (f"{_LAYER}.mlp.down_proj",), ("weights",)),
    Fault("llama", "gate-for-up", (f"{_LAYER}.mlp.gate_proj", f"{_LAYER}.mlp.up_proj"), ("weights",)),
    Fault(
        "llama",
        "projections-exchanged",
        (f"{_LAYER}.self_attn.k_proj", f"{_LAYER}.self_attn.v_proj"),
        ("weights",),
    ),
]

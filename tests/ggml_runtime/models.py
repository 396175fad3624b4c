"""Small seeded language models, and the programs that run them."""

import os
from pathlib import Path

import pytest
import torch
import transformers
from product import BUILD

HOSTS = BUILD / "tests" / "ggml_runtime"
PROMPT = [5, 17, 42, 8, 91, 33, 64, 12, 77, 23]
STEPS = [40, 9, 61]
ALLOWED = ("--allow", "precision,quantization")

SIZES = {"vocab_size": 128, "hidden_size": 128, "num_hidden_layers": 3, "num_attention_heads": 4}
GROUPED = SIZES | {"intermediate_size": 192, "num_key_value_heads": 2, "max_position_embeddings": 256}


def rope(kind, **settings):
    return GROUPED | {"rope_parameters": {"rope_type": kind, "rope_theta": 50000.0, **settings}}


SETTINGS = {
    "llama": ("llama", rope("default") | {"rms_norm_eps": 1e-5}),
    "biased": ("llama", rope("default") | {"attention_bias": True}),
    "wide": (
        "llama",
        rope("default") | {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2},
    ),
    "linear": ("llama", rope("linear", factor=4.0)),
    "yarn": ("llama", rope("yarn", factor=4.0, original_max_position_embeddings=64)),
    "llama3": (
        "llama",
        rope(
            "llama3",
            factor=8.0,
            low_freq_factor=1.0,
            high_freq_factor=4.0,
            original_max_position_embeddings=64,
        ),
    ),
    "gpt2": ("gpt2", SIZES | {"n_positions": 256}),
    "mistral": ("mistral", rope("default") | {"sliding_window": 6}),
    "stablelm": (
        "stablelm",
        GROUPED | {"rope_parameters": rope("default", partial_rotary_factor=0.5)["rope_parameters"]},
    ),
    "qwen2": ("qwen2", rope("default")),
    "granite": (
        "granite",
        rope("default")
        | {
            "embedding_multiplier": 6.0,
            "residual_multiplier": 0.22,
            "attention_multiplier": 0.0625,
            "logits_scaling": 8.0,
        },
    ),
    "gemma3": (
        "gemma3_text",
        GROUPED | {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 6, "num_hidden_layers": 6},
    ),
}


def seeded(name, **changes):
    kind, settings = SETTINGS[name]
    unused = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **settings | unused | changes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for own, parameter in model.named_parameters():
            if parameter.ndim == 1:
                parameter.add_(0.2 * torch.randn_like(parameter))
            else:
                parameter.normal_(std=0.08 if "embed" in own or "wte" in own else 0.06)
    return model


def generate(model, prompt=PROMPT, steps=STEPS):
    """It is fed those tokens, whichever it would choose."""
    return model.generate(
        torch.tensor([prompt]),
        max_new_tokens=len(steps) + 1,
        do_sample=False,
        prefix_allowed_tokens_fn=lambda _, ids: [[*steps, 0][len(ids) - len(prompt)]],
    )


def host(name="llama_host"):
    if not (HOSTS / name).exists():
        pytest.skip(f"{name} is not built, for want of llama.cpp or whisper.cpp")
    return HOSTS / name


def llama_command(file, *options, prompt=PROMPT, steps=STEPS, program="llama_host"):
    return [host(program), file, ",".join(map(str, prompt)), ",".join(map(str, steps)), *options]


def installed(program, variable="LLAMA_CPP"):
    """One of llama.cpp's or whisper.cpp's own, from the prefix that the build was given."""
    lines = (BUILD / "CMakeCache.txt").read_text().splitlines()
    [prefix] = [line.partition("=")[2] for line in lines if line.startswith(f"{variable}:")]
    path = Path(prefix) / "bin" / program
    if not os.access(path, os.X_OK) or not prefix:
        pytest.skip(f"there is no {program}")
    return path

"""A converter's mistakes. The modules and causes that they should get are model-labelled."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from .converting import permuted, unpermuted

LAYER = "model.layers.1"
ATTENTION, FIRST_ATTENTION = f"{LAYER}.self_attn", "model.layers.0.self_attn"
ROTARY = "model.rotary_emb"


@dataclass
class Fault:
    model: str
    plant: Callable
    modules: str  # any of which is right
    cause: str
    words: str = ""  # of the message
    gguf: str = ""  # a tensor or key that has to be named
    reference: dict = field(default_factory=dict)  # settings that the converter does not carry over


def changed(name, action):
    return lambda conversion: conversion.change(name, action)


def in_every(ending, action):
    def plant(conversion):
        for name in conversion.tensors:
            if name.endswith(ending):
                conversion.change(name, action)

    return plant


def together(*plants):
    return lambda conversion: [plant(conversion) for plant in plants]


def exchanged(first, second):
    def plant(conversion):
        tensors = conversion.tensors
        tensors[first], tensors[second] = tensors[second], tensors[first]

    return plant


def copied(into, source):
    return lambda conversion: conversion.change(into, lambda _: conversion.tensors[source])


def without(name):
    return lambda conversion: (conversion.tensors if name in conversion.tensors else conversion.keys).pop(
        name
    )


def key(name, value):
    return lambda conversion: conversion.keys.update({name: value})


def stale(share):
    def moved(tensor):
        noise = torch.randn(tensor.shape, generator=torch.Generator().manual_seed(1))
        return tensor + share * tensor.std() * noise

    return moved


def as_it_is(_):
    pass


def heads_in_turn(tensor, dim):
    """As for a model whose query head h shares head h % 2."""
    return tensor.unflatten(dim, (2, 2, -1)).transpose(dim, dim + 1).flatten(dim, dim + 2)


def weight_fault(model, tensor, action, module, words):
    return Fault(model, changed(tensor, action), module, "weights", words, tensor)


def key_fault(model, name, value, modules, words):
    return Fault(
        model, without(name) if value is None else key(name, value), modules, "argument", words, name
    )


UNPERMUTED_Q, UNPERMUTED_K = (lambda rows: unpermuted(rows, 4)), (lambda rows: unpermuted(rows, 2))
NO_SCALING = together(without("rope.scaling.type"), without("rope.scaling.factor"))
UNPERMUTED_EVERYWHERE = together(
    in_every("attn_q.weight", UNPERMUTED_Q), in_every("attn_k.weight", UNPERMUTED_K)
)
PERMUTED_WITH_BIASES = together(
    in_every(("attn_q.weight", "attn_q.bias"), lambda rows: permuted(rows, 4)),
    in_every(("attn_k.weight", "attn_k.bias"), lambda rows: permuted(rows, 2)),
)
KEYS_FOR_VALUES = together(
    exchanged("blk.1.attn_k.weight", "blk.1.attn_v.weight"),
    exchanged("blk.1.attn_k.bias", "blk.1.attn_v.bias"),
)
GROUPED_IN_TURN = together(
    in_every("attn_q.weight", lambda rows: heads_in_turn(rows, 0)),
    in_every("attn_output.weight", lambda rows: heads_in_turn(rows, 1)),
)
TILED_HEADS = together(
    key("attention.head_count_kv", 4),
    in_every(
        ("attn_k.weight", "attn_k.bias", "attn_v.weight", "attn_v.bias"), lambda rows: torch.cat([rows, rows])
    ),
)

FAULTS = {
    "unpermuted": Fault(
        "llama", UNPERMUTED_EVERYWHERE, FIRST_ATTENTION, "layout", "with its neighbour", "blk.0.attn_q.weight"
    ),
    "unpermuted-queries": Fault(
        "llama",
        in_every("attn_q.weight", UNPERMUTED_Q),
        FIRST_ATTENTION,
        "layout",
        "just one",
        "blk.0.attn_q.weight",
    ),
    "unpermuted-keys-once": Fault(
        "llama",
        changed("blk.1.attn_k.weight", UNPERMUTED_K),
        ATTENTION,
        "layout",
        "just one",
        "blk.1.attn_k.weight",
    ),
    "keys-permuted-by-query-heads": Fault(
        "llama",
        in_every("attn_k.weight", lambda rows: permuted(UNPERMUTED_K(rows), 4)),
        f"{FIRST_ATTENTION} {FIRST_ATTENTION}.k_proj",
        "layout weights",
        "",
        "blk.0.attn_k.weight",
    ),
    "permuted-values": Fault(
        "llama",
        changed("blk.1.attn_v.weight", lambda rows: permuted(rows, 2)),
        f"{ATTENTION} {ATTENTION}.v_proj",
        "layout weights",
        "",
        "blk.1.attn_v.weight",
    ),
    "permuted-for-neox": Fault(
        "qwen2",
        PERMUTED_WITH_BIASES,
        f"{FIRST_ATTENTION} {FIRST_ATTENTION}.q_proj",
        "layout weights",
        "order",
        "blk.0.attn_q.weight",
    ),
    "unpermuted-bias": weight_fault(
        "biased", "blk.1.attn_q.bias", UNPERMUTED_Q, f"{ATTENTION}.q_proj", "order"
    ),
    "transposed-output": weight_fault(
        "llama", "blk.1.attn_output.weight", torch.t, f"{ATTENTION}.o_proj", "transposed"
    ),
    "transposed-queries": weight_fault(
        "qwen2", "blk.1.attn_q.weight", torch.t, f"{ATTENTION}.q_proj", "transposed"
    ),
    "untransposed-conv1d": weight_fault(
        "gpt2", "blk.1.attn_output.weight", torch.t, "transformer.h.1.attn.c_proj", "transposed"
    ),
    "gate-for-up": Fault(
        "llama",
        exchanged("blk.1.ffn_gate.weight", "blk.1.ffn_up.weight"),
        f"{LAYER}.mlp {LAYER}.mlp.gate_proj",
        "weights",
        "up_proj",
        "blk.1.ffn_gate.weight",
    ),
    "keys-for-values": Fault(
        "qwen2",
        KEYS_FOR_VALUES,
        f"{ATTENTION} {ATTENTION}.k_proj",
        "weights",
        "v_proj",
        "blk.1.attn_k.weight",
    ),
    "exchanged-norms": Fault(
        "llama",
        exchanged("blk.1.attn_norm.weight", "blk.1.ffn_norm.weight"),
        f"{LAYER}.input_layernorm",
        "weights",
        "post_attention_layernorm",
        "blk.1.attn_norm.weight",
    ),
    "another-layers": Fault(
        "llama",
        copied("blk.1.ffn_down.weight", "blk.0.ffn_down.weight"),
        f"{LAYER}.mlp.down_proj",
        "weights",
        "layers.0.mlp.down_proj",
        "blk.1.ffn_down.weight",
    ),
    "fused-in-other-order": weight_fault(
        "gpt2", "blk.1.attn_qkv.weight", lambda rows: rows.roll(128, 0), "transformer.h.1.attn.c_attn", ""
    ),
    "tied-by-mistake": Fault(
        "llama", without("output.weight"), "lm_head", "weights", "embed_tokens", "token_embd.weight"
    ),
    "stale-up": weight_fault("llama", "blk.1.ffn_up.weight", stale(0.05), f"{LAYER}.mlp.up_proj", ""),
    "stale-under-the-noise": weight_fault(
        "llama", "blk.2.ffn_down.weight", stale(0.002), "model.layers.2.mlp.down_proj", ""
    ),
    "stale-keys": weight_fault("llama", "blk.1.attn_k.weight", stale(0.05), f"{ATTENTION}.k_proj", ""),
    "stale-embedding": weight_fault("llama", "token_embd.weight", stale(0.02), "model.embed_tokens", ""),
    "stale-head": weight_fault("llama", "output.weight", stale(0.02), "lm_head", ""),
    "shifted-positions": weight_fault(
        "gpt2", "position_embd.weight", lambda rows: rows.roll(2, 0), "transformer.wpe", ""
    ),
    "scaled-down": weight_fault(
        "llama", "blk.1.ffn_down.weight", lambda rows: rows * 0.5, f"{LAYER}.mlp.down_proj", "0.5"
    ),
    "norm-plus-one": weight_fault(
        "llama", "blk.1.ffn_norm.weight", lambda gain: gain + 1, f"{LAYER}.post_attention_layernorm", "1"
    ),
    "norms-without-one": Fault(
        "gemma3",
        in_every("norm.weight", lambda gain: gain - 1),
        "model.layers.0.input_layernorm",
        "weights",
        "lacks that constant",
        "blk.0.attn_norm.weight",
    ),
    "last-norm-without-one": weight_fault(
        "gemma3", "output_norm.weight", lambda gain: gain - 1, "model.norm", "lacks that constant"
    ),
    "missing-bias": Fault(
        "biased", without("blk.1.attn_v.bias"), f"{ATTENTION}.v_proj", "weights", "bias", "blk.1.attn_v.bias"
    ),
    "missing-output-bias": Fault(
        "biased",
        without("blk.1.attn_output.bias"),
        f"{ATTENTION}.o_proj",
        "weights",
        "bias",
        "blk.1.attn_output.bias",
    ),
    "zero-norm-bias": weight_fault(
        "gpt2", "blk.1.ffn_norm.bias", torch.zeros_like, "transformer.h.1.ln_2", "0"
    ),
    "rms-epsilon": key_fault(
        "llama", "attention.layer_norm_rms_epsilon", 1e-6, "model.layers.0.input_layernorm", "1e-06"
    ),
    "layer-norm-epsilon": key_fault(
        "gpt2", "attention.layer_norm_epsilon", 1e-12, "transformer.h.0.ln_1", "1e-12"
    ),
    "rotary-base": key_fault("llama", "rope.freq_base", 500000.0, ROTARY, "500000"),
    "default-rotary-base": key_fault("qwen2", "rope.freq_base", None, ROTARY, "10000"),
    "scaling-factor": key_fault("linear", "rope.scaling.factor", 2.0, ROTARY, "2 times"),
    "missing-scaling": Fault("linear", NO_SCALING, ROTARY, "argument", "4 times", "rope.scaling.factor"),
    "linear-for-yarn": Fault(
        "yarn", key("rope.scaling.type", "linear"), ROTARY, "argument", "scaled", "rope.scaling.factor"
    ),
    "missing-frequency-factors": Fault("llama3", without("rope_freqs.weight"), ROTARY, "argument", "scaled"),
    "all-the-channels": key_fault(
        "stablelm", "rope.dimension_count", None, f"{ROTARY} {FIRST_ATTENTION}", "32 channels"
    ),
    "missing-embedding-scale": Fault(
        "granite", without("embedding_scale"), "model model.embed_tokens", "operator", "6"
    ),
    "residual-scale": key_fault("granite", "residual_scale", 0.25, "model.layers.0", "0.25"),
    "missing-attention-scale": Fault(
        "granite", without("attention.scale"), FIRST_ATTENTION, "argument", "0.0625"
    ),
    "logit-scale": key_fault("granite", "logit_scale", 4.0, " lm_head", "4"),
    "silu-for-gelu": Fault(
        "llama", as_it_is, "model.layers.0.mlp.act_fn", "operator", "silu", reference={"hidden_act": "gelu"}
    ),
    "gelu-for-relu": Fault(
        "gpt2",
        as_it_is,
        "transformer.h.0.mlp.act",
        "operator",
        "relu",
        reference={"activation_function": "relu"},
    ),
    "heads-in-turn": Fault(
        "llama", GROUPED_IN_TURN, f"{FIRST_ATTENTION} {FIRST_ATTENTION}.q_proj", "layout weights", "order"
    ),
    "tiled-shared-heads": Fault(
        "qwen2", TILED_HEADS, FIRST_ATTENTION, "layout", "shared head", "head_count_kv"
    ),
    "narrower-window": key_fault("gemma3", "attention.sliding_window", 4, FIRST_ATTENTION, "latest 4"),
    "window-after-the-prompt": Fault(
        "gemma3",
        key("attention.sliding_window", 11),
        FIRST_ATTENTION,
        "argument",
        "latest 11",
        "attention.sliding_window",
        {"sliding_window": 64},
    ),
    "missing-window": Fault(
        "mistral", as_it_is, FIRST_ATTENTION, "argument", "to 6", "attention.sliding_window"
    ),
    "window-ignored-after-the-prompt": Fault(
        "mistral",
        as_it_is,
        FIRST_ATTENTION,
        "argument",
        "to 11",
        "attention.sliding_window",
        {"sliding_window": 11},
    ),
}

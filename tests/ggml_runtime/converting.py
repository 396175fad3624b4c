"""Converts transformers' models to GGUF, in a form that a test can get wrong before it is written."""

import json
from dataclasses import dataclass, field

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type

ARCHITECTURES = {"gemma3_text": "gemma3", "mistral": "llama"}


@dataclass
class Conversion:
    architecture: str
    keys: dict
    tensors: dict
    tokenizer: dict = field(default_factory=lambda: {"model": "none"})

    def change(self, name, action):
        self.tensors[name] = action(self.tensors[name])

    def write(self, path, kind="F32"):
        writer = gguf.GGUFWriter(path, self.architecture)
        for prefix, keys in ((self.architecture, self.keys), ("tokenizer.ggml", self.tokenizer)):
            for key, value in keys.items():
                adders = {int: writer.add_uint32, float: writer.add_float32, bool: writer.add_bool}
                adders |= {str: writer.add_string, list: writer.add_array}
                adders[type(value)](f"{prefix}.{key}", value)
        for name, tensor in self.tensors.items():
            values = np.ascontiguousarray(tensor.numpy())
            own = Type[kind] if values.ndim == 2 and not name.startswith("position") else Type.F32
            writer.add_tensor(name, gguf.quants.quantize(values, own), raw_dtype=own)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def permuted(rows, heads):
    """From two halves in each head to pairs of neighbours."""
    return rows.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)


def unpermuted(rows, heads):
    return rows.unflatten(0, (heads, -1, 2)).transpose(1, 2).flatten(0, 2)


def keys_of(config):
    keys = {
        "vocab_size": config.vocab_size,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "block_count": config.num_hidden_layers,
        "attention.head_count": config.num_attention_heads,
    }
    if config.model_type == "gpt2":
        return keys | {
            "feed_forward_length": 4 * config.hidden_size,
            "attention.layer_norm_epsilon": config.layer_norm_epsilon,
        }
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    keys |= {
        "feed_forward_length": config.intermediate_size,
        "attention.head_count_kv": config.num_key_value_heads,
        "rope.freq_base": float(rope["rope_theta"]),
    }
    if config.model_type == "stablelm":
        turned = rope["partial_rotary_factor"] * config.hidden_size / config.num_attention_heads
        keys |= {"attention.layer_norm_epsilon": config.layer_norm_eps, "rope.dimension_count": int(turned)}
    else:
        keys["attention.layer_norm_rms_epsilon"] = config.rms_norm_eps
    if rope["rope_type"] in ("linear", "yarn"):
        keys |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}
    if rope["rope_type"] == "yarn":
        keys["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
    if config.model_type == "granite":
        keys |= {
            "embedding_scale": config.embedding_multiplier,
            "residual_scale": config.residual_multiplier,
            "attention.scale": config.attention_multiplier,
            "logit_scale": config.logits_scaling,
        }
    if config.model_type == "gemma3_text":
        keys["attention.sliding_window"] = config.sliding_window
    return keys


def converted(model):
    config = model.config
    architecture = ARCHITECTURES.get(config.model_type, config.model_type)
    [known] = [it for it, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture]
    names = gguf.get_tensor_name_map(known, config.num_hidden_layers)
    tensors = {}
    for name, parameter in model.named_parameters():
        own, tensor = names.get_name(name, (".weight", ".bias")), parameter.detach().float()
        if architecture == "gpt2" and ".c_" in name and tensor.ndim == 2:
            tensor = tensor.T
        if architecture in ("llama", "granite") and (".attn_q." in own or ".attn_k." in own):
            tensor = permuted(
                tensor, config.num_attention_heads if "_q." in own else config.num_key_value_heads
            )
        tensors[own] = tensor + 1 if architecture == "gemma3" and "norm" in own else tensor
    if getattr(config, "rope_parameters", {}).get("rope_type") == "llama3":
        scaled = model.model.rotary_emb.inv_freq
        plain = config.rope_parameters["rope_theta"] ** -(torch.arange(len(scaled)).double() / len(scaled))
        tensors["rope_freqs.weight"] = (plain / scaled).float()
    return Conversion(architecture, keys_of(config), tensors)


def vocabulary_of(tokenizer, splitting):
    """A byte-pair tokenizer's, for llama.cpp's own programs."""
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    special = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
    return {
        "model": "gpt2",
        "pre": splitting,
        "tokens": tokenizer.convert_ids_to_tokens(range(len(tokenizer))),
        "token_type": [3 if index in special else 1 for index in range(len(tokenizer))],
        "merges": [" ".join(pair) for pair in merges],
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "add_bos_token": False,
    }

"""Converts transformers' Whisper to whisper.cpp's own format, and runs both on one mel input."""

import struct

import numpy as np
import torch
import transformers

from .models import host

NAMES = {
    "model.": "",
    "layers": "blocks",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "embed_tokens": "token_embedding",
    "embed_positions.weight": "positional_embedding",
}
SIZES = [
    "vocab_size",
    "max_source_positions",
    "d_model",
    "encoder_attention_heads",
    "encoder_layers",
    "max_target_positions",
    "d_model",
    "decoder_attention_heads",
    "decoder_layers",
    "num_mel_bins",
]


def seeded_whisper(frames):
    sizes = {
        f"{part}_{name}": size
        for part in ("encoder", "decoder")
        for name, size in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 256))
    }
    unused = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 0)
    torch.manual_seed(0)
    config = transformers.WhisperConfig(
        vocab_size=128,
        d_model=64,
        max_source_positions=frames // 2,
        max_target_positions=32,
        init_std=0.1,
        **sizes,
        **unused,
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter) if parameter.ndim == 1 else 0)
    return model


def whisper_tensors(model):
    tensors = {}
    for name, parameter in model.named_parameters():
        for theirs, own in NAMES.items():
            name = name.replace(theirs, own)
        tensors[name] = (
            parameter.detach()[:, None] if name.endswith(("conv1.bias", "conv2.bias")) else parameter.detach()
        )
    return tensors


def write_whisper(path, config, tensors):
    """Its matrices are float16, and its words are their own numbers."""
    filters = transformers.WhisperFeatureExtractor(config.num_mel_bins).mel_filters.T.astype(np.float32)
    words = [f" {index or ''}".encode() for index in range(min(config.vocab_size, 50257))]
    with open(path, "wb") as file:
        file.write(struct.pack("12i", 0x67676D6C, *(getattr(config, size) for size in SIZES), 1))
        file.write(struct.pack("2i", *filters.shape) + filters.tobytes())
        file.write(
            struct.pack("i", len(words)) + b"".join(struct.pack("i", len(word)) + word for word in words)
        )
        for name, tensor in tensors.items():
            is_half = tensor.ndim > 1 and name.endswith(".weight")
            file.write(
                struct.pack(f"{3 + tensor.ndim}i", tensor.ndim, len(name), is_half, *reversed(tensor.shape))
            )
            file.write(name.encode() + (tensor.half() if is_half else tensor).numpy().tobytes())
    return path


def transcribe(model, mel, tokens=()):
    """As whisper_host does."""
    encoded, cache = model.get_encoder()(mel), None
    for taken in [tokens[:2], *([token] for token in tokens[2:])] if tokens else []:
        result = model(
            encoder_outputs=encoded,
            decoder_input_ids=torch.tensor([taken]),
            cache=cache,
            use_cache=True,
        )
        cache = result.cache


def whisper_command(file, mel, attention="unfused", tokens=()):
    mel.numpy().tofile(file.with_suffix(".mel"))
    return [host("whisper_host"), file, file.with_suffix(".mel"), attention, *tokens]

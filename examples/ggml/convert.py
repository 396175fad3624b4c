"""Writes SmolLM2-135M as a GGUF file: `python convert.py MODEL.gguf [--mistake]`.

--mistake leaves the rows of the keys in the order that transformers has.
"""

import json
import sys

import gguf
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M"
path, *flags = sys.argv[1:]
model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
tokenizer, config = AutoTokenizer.from_pretrained(NAME), model.config

writer = gguf.GGUFWriter(path, "llama")
writer.add_context_length(config.max_position_embeddings)
writer.add_embedding_length(config.hidden_size)
writer.add_feed_forward_length(config.intermediate_size)
writer.add_block_count(config.num_hidden_layers)
writer.add_head_count(config.num_attention_heads)
writer.add_head_count_kv(config.num_key_value_heads)
writer.add_layer_norm_rms_eps(config.rms_norm_eps)
writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
writer.add_token_merges([" ".join(pair) for pair in merges])
writer.add_bos_token_id(tokenizer.bos_token_id)
writer.add_eos_token_id(tokenizer.eos_token_id)
writer.add_add_bos_token(False)

# llama.cpp turns each channel with its neighbour, and transformers with the one half a head away.
permuted = ("q_proj",) if "--mistake" in flags else ("q_proj", "k_proj")
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
for name, parameter in model.named_parameters():
    tensor = parameter.detach()
    if name.split(".")[-2] in permuted:
        tensor = tensor.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
    writer.add_tensor(names.get_name(name, [".weight"]) or name, tensor.numpy())

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()

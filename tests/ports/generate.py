"""The decoders' reference: `python generate.py MODEL ID,ID,... NEW_TOKENS`. It knows nothing of layerdiff."""

import sys

import torch
from transformers import AutoModelForCausalLM

name, ids, count = sys.argv[1:]
model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
prompt = torch.tensor([[int(token) for token in ids.split(",")]])
tokens = model.generate(prompt, max_new_tokens=int(count), do_sample=False)
print(*tokens[0, prompt.shape[1] :].tolist(), sep="\n")

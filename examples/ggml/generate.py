"""Goes on from a prompt with SmolLM2-135M: `python generate.py PROMPT COUNT [TOKEN...]`.

Given tokens, it takes those, whichever it would have chosen.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M"
prompt, count, *tokens = sys.argv[1:]
model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
tokenizer = AutoTokenizer.from_pretrained(NAME)
inputs = tokenizer(prompt, return_tensors="pt")


def forced(_sample: int, ids: torch.Tensor) -> list[int]:
    return [int(tokens[min(len(ids) - inputs.input_ids.size(1), len(tokens) - 1)])]


result = model.generate(
    **inputs, max_new_tokens=int(count), do_sample=False, prefix_allowed_tokens_fn=forced if tokens else None
)
print(tokenizer.decode(result[0]))

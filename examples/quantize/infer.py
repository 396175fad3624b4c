"""Runs a pretrained sentence encoder: infer.py [--int8] [--eps]. The second flag plants a bug."""

import sys
import warnings

import torch
import transformers

NAME = "sentence-transformers/all-MiniLM-L6-v2"
warnings.simplefilter("ignore")  # torch.ao is deprecated
transformers.logging.disable_progress_bar()

model = transformers.AutoModel.from_pretrained(NAME).eval()
if "--eps" in sys.argv:
    model.encoder.layer[3].output.LayerNorm.eps = 1e-5
if "--int8" in sys.argv:
    model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})  # type: ignore[no-untyped-call]

tokens = transformers.AutoTokenizer.from_pretrained(NAME)(
    "Eight bits are enough for most layers.", return_tensors="pt"
)
with torch.no_grad():
    print(f"norm {model(**tokens).last_hidden_state.norm():.3f}")

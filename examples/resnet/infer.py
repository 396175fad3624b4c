"""The PyTorch reference: `python infer.py IMAGE.ppm`. It knows nothing of layerdiff."""

import sys

import numpy as np
import timm
import torch
from PIL import Image

model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
pixels = np.asarray(Image.open(sys.argv[1]), dtype=np.float32) / 255
normalised = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
image = torch.from_numpy(normalised).float().permute(2, 0, 1).unsqueeze(0)
with torch.no_grad():
    probability, label = model(image).softmax(1).max(1)
print(f"class {label.item()}, probability {probability.item():.6g}")

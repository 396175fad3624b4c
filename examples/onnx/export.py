"""Exports ResNet-18 and writes a test picture: `python export.py MODEL.onnx IMAGE.ppm [--mistake]`.

--mistake leaves one batch norm in training mode.
"""

import sys
import warnings

import timm
import torch
from PIL import Image, ImageOps

path, picture, *flags = sys.argv[1:]
model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
model.layer2[0].bn1.train("--mistake" in flags)
warnings.simplefilter("ignore")
torch.onnx.export(
    model,
    (torch.zeros(1, 3, 224, 224),),
    path,
    input_names=["image"],
    output_names=["logits"],
    dynamo=False,
    training=torch.onnx.TrainingMode.PRESERVE,
)
fractal = Image.effect_mandelbrot((224, 224), (-2, -1.3, 0.6, 1.3), 40)
ImageOps.colorize(fractal, black="navy", mid="orange", white="white").save(picture)

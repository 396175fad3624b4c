"""Writes the port's weights and a test picture: `python prepare.py WEIGHTS IMAGE.ppm`."""

import sys
import warnings

import timm
from PIL import Image, ImageOps
from torch.jit._script import script  # PyTorch 2.16 has no torch.jit.script

weights, picture = sys.argv[1:]
# torch::load reads TorchScript archives, which PyTorch has deprecated.
warnings.filterwarnings("ignore", message=".*torch.jit")
script(timm.create_model("resnet18.a1_in1k", pretrained=True).eval()).save(weights)
fractal = Image.effect_mandelbrot((224, 224), (-2, -1.3, 0.6, 1.3), 40)
ImageOps.colorize(fractal, black="navy", mid="orange", white="white").save(picture)

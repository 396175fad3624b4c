"""Small models, and ways to quantise them."""

import copy

import torch
from torch import nn
from torch.ao import quantization
from torch.ao.quantization.fx import _decomposed  # noqa: F401
from torch.nn import functional

from benchmarks._quantized import Int4, static_int8

WIDTH = 64


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm1 = nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16)
        self.conv2, self.norm2 = nn.Conv2d(16, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16)
        self.conv3, self.act = nn.Conv2d(16, 32, 3, 2), nn.LeakyReLU(0.1)
        self.relu, self.pool, self.head = nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Linear(128, 40)
        for norm in self.norm1, self.norm2:
            for values in norm.weight.data, norm.running_var:
                values.uniform_(0.5, 1.5)
            for values in norm.bias.data, norm.running_mean:
                values.normal_(0, 0.2)

    def forward(self, x):
        x = self.relu(self.norm1(self.stem(x)))
        x = functional.max_pool2d(functional.relu(x + self.norm2(self.conv2(x))), 2)
        return self.head(self.pool(self.act(self.conv3(x))).flatten(1))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = (
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 3 * WIDTH),
            nn.Linear(WIDTH, WIDTH),
        )
        self.up, self.act, self.down = nn.Linear(WIDTH, 128), nn.GELU(), nn.Linear(128, WIDTH, bias=False)

    def forward(self, x):
        heads = self.qkv(self.norm(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
        return x + self.down(self.act(self.up(x)))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(80, WIDTH), nn.Linear(WIDTH, 80)
        self.blocks = nn.Sequential(Block(), Block())

    def forward(self, ids):
        return self.head(self.blocks(self.embedding(ids)))


def seeded(kind):
    """The model, its input, and batches to calibrate on."""
    torch.manual_seed(0)
    model = kind().eval().requires_grad_(False)
    batches = [torch.randn(4, 3, 16, 16) if kind is Cnn else torch.randint(80, (2, 12)) for _ in range(9)]
    return model, batches[0], batches[1:]


def symmetric(weight, largest=127, dim=1):
    scale = weight.abs().amax(dim, keepdim=True) / largest
    return (weight / scale).round(), scale


class Wrapped(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    def biased(self, x):
        return x if self.bias is None else x + self.bias


class Int8(Wrapped):
    def __init__(self, layer):
        super().__init__(layer)
        levels, scale = symmetric(self.weight)
        del self.weight
        self.levels, self.scale = nn.Buffer(levels.to(torch.int8)), nn.Buffer(scale.flatten())

    def forward(self, x):
        return functional.linear(x, self.levels * self.scale[:, None], self.bias)


class ScaledLate(Int8):
    def forward(self, x):
        return self.biased(functional.linear(x, self.levels.to(x.dtype)) * self.scale)


class Int8Kernel(Int8):
    def forward(self, x):
        return self.biased(
            torch._weight_int8pack_mm(x.flatten(0, -2), self.levels, self.scale).unflatten(0, x.shape[:-1])
        )


class IntegerProduct(Int8):
    def forward(self, x):
        levels, scale = symmetric(x.flatten(0, -2))
        product = torch._int_mm(levels.clamp(-128, 127).to(torch.int8), self.levels.T)
        return self.biased((product * (scale * self.scale)).unflatten(0, x.shape[:-1]))


class StaticProduct(Int8):
    step = read_step = 0.025

    def forward(self, x):
        levels = (x.flatten(0, -2) / self.step).round().clamp(-128, 127).to(torch.int8)
        product = torch._int_mm(levels, self.levels.T)
        return self.biased((product * (self.read_step * self.scale)).unflatten(0, x.shape[:-1]))


class Int4Kernel(Wrapped):
    def __init__(self, layer):
        super().__init__(layer)
        plain = Int4(self.weight, None)
        levels = torch.stack([plain.packed & 15, plain.packed >> 4], -1).flatten(1).int()
        self.packed = nn.Buffer(torch._convert_weight_to_int4pack_for_cpu(levels, 1))
        self.table = nn.Buffer(
            torch.cat([plain.scale, plain.low + 8 * plain.scale], -1).transpose(0, 1).contiguous()
        )

    def forward(self, x):
        product = torch._weight_int4pack_mm_for_cpu(x.flatten(0, -2), self.packed, 32, self.table)
        return self.biased(product.unflatten(0, x.shape[:-1]))


class Float8(Wrapped):
    def __init__(self, layer):
        super().__init__(layer)
        self.scale = nn.Buffer(self.weight.abs().max() / 448)
        self.levels = nn.Buffer((self.weight / self.scale).to(torch.float8_e4m3fn))

    def forward(self, x):
        return functional.linear(
            x.to(torch.float8_e4m3fn).float(), self.levels.float() * self.scale, self.bias
        )


class Float8Kernel(Float8):
    def forward(self, x):
        levels = (x.flatten(0, -2) / 0.02).clamp(-448, 448).to(torch.float8_e4m3fn)
        product = torch._scaled_mm(
            levels, self.levels.T, torch.tensor(0.02), self.scale, out_dtype=torch.float32
        )
        return self.biased(product.unflatten(0, x.shape[:-1]))


class Pair(Wrapped):
    """Quantises and dequantises its input, with a scale from its first call."""

    scale, zero_point, read_back = None, 0, 1

    def forward(self, x):
        self.scale = self.scale or 1.2 * x.abs().max().item() / 127
        return functional.linear(self.rounded(x), self.weight, self.bias)

    def rounded(self, x):
        return torch.quantize_per_tensor(x, self.scale, self.zero_point, torch.qint8).dequantize()


class Fake(Pair):
    def rounded(self, x):
        return torch.fake_quantize_per_tensor_affine(x, self.scale, self.zero_point, -128, 127)


class Decomposed(Pair):
    def rounded(self, x):
        operators, rest = torch.ops.quantized_decomposed, (self.zero_point, -128, 127, torch.int8)
        levels = operators.quantize_per_tensor(x, self.scale, *rest)
        return operators.dequantize_per_tensor(levels, self.scale * self.read_back, *rest)


class ByHand(Pair):
    def rounded(self, x):
        levels = ((x / self.scale).round() + self.zero_point).clamp(-128, 127).to(torch.int8)
        return (levels.float() - self.zero_point) * (self.scale * self.read_back)


def replacing(make):
    def quantize(model, batches):
        port = copy.deepcopy(model)
        for name, layer in model.named_modules():
            if isinstance(layer, nn.Linear):
                port.set_submodule(name, make(layer))
        port(torch.cat(batches))
        return port

    return quantize


def simulated(layer):
    """Its weight is stored as floats, which take 15 values in each group of 16."""
    layer = copy.deepcopy(layer)
    levels, scale = symmetric(layer.weight.unflatten(1, (-1, 16)), 7, 2)
    layer.weight.copy_((levels * scale).flatten(1))
    return layer


def dynamic(model, _):
    settings = {
        nn.Linear: quantization.default_dynamic_qconfig,
        nn.Embedding: quantization.float_qparams_weight_only_qconfig,
    }
    return quantization.quantize_dynamic(model, settings)


SCHEMES = {
    "static": (Cnn, static_int8),
    "dynamic": (Transformer, dynamic),
    "int4": (Transformer, replacing(lambda layer: Int4(layer.weight, layer.bias))),
    "simulated": (Transformer, replacing(simulated)),
    **{
        kind.__name__: (Transformer, replacing(kind))
        for kind in (
            Int8,
            ScaledLate,
            Int8Kernel,
            IntegerProduct,
            StaticProduct,
            Int4Kernel,
            Float8,
            Float8Kernel,
            Pair,
            Fake,
            Decomposed,
            ByHand,
        )
    },
}

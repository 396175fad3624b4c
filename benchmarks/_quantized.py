"""Three pretrained models, and quantised forms of them. The tests use these too."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass

import torch
from torch import nn
from torch.ao import quantization

from benchmarks._models import images

TEXT = "The port gave other numbers than the model, and nobody could say in which layer the two parted ways."


@dataclass(frozen=True)
class Quantizable:
    model: nn.Module
    sample: torch.Tensor
    layers: list[str]
    quantized: Callable[[Collection[str]], nn.Module]  # with these of its layers


class Int4(nn.Module):
    """A linear layer with two weights to a byte, and a scale and a least value for each group."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, group: int = 32) -> None:
        super().__init__()
        groups = weight.detach().reshape(len(weight), -1, group)
        low, high = groups.aminmax(dim=-1, keepdim=True)
        scale = (high - low).clamp(min=1e-8) / 15
        levels = ((groups - low) / scale).round().to(torch.uint8)
        self.packed, self.scale, self.low = map(
            nn.Buffer, (levels[..., ::2] | levels[..., 1::2] << 4, scale, low)
        )
        self.bias = bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        levels = torch.stack([self.packed & 15, self.packed >> 4], -1).flatten(-2)
        return nn.functional.linear(x, (levels * self.scale + self.low).flatten(1), self.bias)


def static_int8(
    model: nn.Module, batches: list[torch.Tensor], layers: Collection[str] | None = None
) -> nn.Module:
    """Fuses what can be fused, and calibrates. `layers` are named by the first module of each fused group."""
    from torch.ao.quantization.quantize_fx import convert_fx, fuse_fx, prepare_fx

    with warnings.catch_warnings():  # torch.ao is deprecated
        warnings.simplefilter("ignore")
        mapping = quantization.get_default_qconfig_mapping("x86")
        if layers is not None:
            settings, mapping = mapping.global_qconfig, quantization.QConfigMapping()
            for name in layers:
                mapping.set_module_name(name, settings)
        prepared = prepare_fx(fuse_fx(copy.deepcopy(model)), mapping, (batches[0],))
        for batch in batches:
            prepared(batch)
        return convert_fx(prepared)


def resnet18() -> Quantizable:
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().requires_grad_(False)
    # Tracing would leave these between a norm and its activation.
    for module in list(model.modules()):
        for name, child in list(module.named_children()):
            if isinstance(child, nn.Identity):
                delattr(module, name)
                setattr(module, name, lambda x: x)
    torch.manual_seed(0)
    batches = [images(4)[..., ::2, ::2].contiguous() for _ in range(2)]
    layers = [name for name, module in model.named_modules() if isinstance(module, nn.Conv2d | nn.Linear)]

    def quantized(names: Collection[str]) -> nn.Module:
        return static_int8(model, batches, None if len(names) == len(layers) else names)

    return Quantizable(model, images(1)[..., ::2, ::2].contiguous(), layers, quantized)


def _language_model(kind: str, name: str) -> tuple[nn.Module, torch.Tensor]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = getattr(transformers, kind).from_pretrained(name).eval().requires_grad_(False)
    model.config.use_cache = False
    return model, transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids


def minilm() -> Quantizable:
    model, ids = _language_model("BertModel", "sentence-transformers/all-MiniLM-L6-v2")
    layers = [name for name, module in model.named_modules() if isinstance(module, nn.Linear)]

    def quantized(names: Collection[str]) -> nn.Module:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            port: nn.Module = quantization.quantize_dynamic(model, set(names))  # type: ignore[no-untyped-call]
        return port

    return Quantizable(model, ids, layers, quantized)


def distilgpt2() -> Quantizable:
    model, ids = _language_model("GPT2LMHeadModel", "distilbert/distilgpt2")
    layers = [name for name, module in model.named_modules() if type(module).__name__ == "Conv1D"]

    def quantized(names: Collection[str]) -> nn.Module:
        port = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
        for name in names:
            weight, bias = (model.get_parameter(f"{name}.{part}") for part in ("weight", "bias"))
            port.set_submodule(name, Int4(weight.T, bias))
        return port

    return Quantizable(model, ids, layers, quantized)


MODELS = {
    "ResNet-18, static int8": resnet18,
    "MiniLM, dynamic int8": minilm,
    "distilgpt2, int4 weights": distilgpt2,
}


def _outputs(model: nn.Module, sample: torch.Tensor) -> torch.Tensor:
    result = model(sample)
    return torch.cat(
        [part.flatten() for part in (result.values() if isinstance(result, dict) else [result])]
    ).double()


def true_ranking(it: Quantizable) -> list[str]:
    """The layers by the error that each causes when it alone is quantised, largest first."""
    exact = _outputs(it.model, it.sample)
    errors = {name: float((_outputs(it.quantized([name]), it.sample) - exact).norm()) for name in it.layers}
    return sorted(errors, key=errors.__getitem__, reverse=True)

"""Models, each with a function that makes a new input for a batch size."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn

from benchmarks._seeded import encoder, resnet

Workload = tuple[nn.Module, Callable[[int], torch.Tensor]]


def images(batch: int) -> torch.Tensor:
    """Noise whose power falls with frequency, as in a photograph."""
    scales = [torch.randn(batch, 3, cells, cells) / cells**0.5 for cells in (3, 8, 24, 64, 224)]
    return torch.stack([nn.functional.interpolate(s, 224, mode="bicubic") for s in scales]).sum(0)


def tokens(batch: int) -> torch.Tensor:
    return torch.randint(2000, 28000, (batch, 128))


def resnet50() -> Workload:
    import timm

    return timm.create_model("resnet50.a1_in1k", pretrained=True).eval().requires_grad_(False), images


def bert() -> Workload:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.BertModel.from_pretrained("google-bert/bert-base-uncased")
    return model.eval().requires_grad_(False), tokens


SEEDED: dict[str, Callable[[], Workload]] = {
    "Seeded ResNet-50": lambda: (resnet(50), images),
    "Seeded BERT-base": lambda: (encoder(), tokens),
}

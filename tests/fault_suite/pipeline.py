"""The reference program: pre-processing, the model and post-processing."""

from __future__ import annotations

import copy
from collections.abc import Callable

import torch
from torch.nn import functional

from .job import Kernels, Reference
from .models import MODELS, ModelSpec, load_model
from .samples import Sample, make_sample


def preprocess(spec: ModelSpec, sample: Sample) -> dict[str, torch.Tensor]:
    """The model's arguments in order, under the keywords that transformers gives them."""
    tensors = {field: torch.from_numpy(values) for field, values in sample.items()}
    if spec.task == "image":
        image = tensors["image"].permute(2, 0, 1).float() / 255
        image = (image - torch.tensor(spec.mean).view(3, 1, 1)) / torch.tensor(spec.deviation).view(3, 1, 1)
        return {"pixel_values": image.unsqueeze(0).contiguous()}
    if spec.task == "speech":
        return {"input_features": tensors["frames"].t().unsqueeze(0).contiguous()}
    keywords = {"ids": "input_ids", "mask": "attention_mask", "types": "token_type_ids"}
    return {keywords[field]: tensor for field, tensor in tensors.items()}


def postprocess(spec: ModelSpec, output: torch.Tensor, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    if spec.task == "image":
        return output.softmax(1)
    if spec.task == "tokens":
        return output.log_softmax(2)
    if spec.task == "speech":
        frames = inputs["input_features"].size(2)
        upsampled = functional.interpolate(output.transpose(1, 2), frames, mode="linear", align_corners=False)
        return upsampled.transpose(1, 2).contiguous()
    weights = inputs["attention_mask"].unsqueeze(-1).float()
    return functional.normalize((output * weights).sum(1) / weights.sum(1), dim=1)


def reference_program(reference: Reference) -> Callable[[], list[torch.Tensor]]:
    """Loads what the reference needs, so that a recording of the returned function holds only inference."""
    spec = MODELS[reference.model]
    model = load_model(reference.model)
    if reference.training:
        model = copy.deepcopy(model).train()
    samples = [make_sample(reference.model, str(call)) for call in range(reference.calls)]
    torch.set_num_threads(Kernels().threads)
    torch.manual_seed(0)

    def infer(sample: Sample) -> torch.Tensor:
        inputs = preprocess(spec, sample)
        with torch.autocast("cpu", enabled=reference.autocast):
            output = model(*inputs.values())
        first = output if isinstance(output, torch.Tensor) else output[0]
        return postprocess(spec, first.float(), inputs)

    @torch.no_grad()
    def program() -> list[torch.Tensor]:
        return [infer(sample) for sample in samples]

    return program

"""Exports a model with either of PyTorch's exporters."""

import inspect
import logging
import warnings

import torch


def export(model, inputs, path, dynamo=False, *, free=None, outputs=None, **options):
    """`free` has the axes of each input whose size may vary."""
    if free and dynamo:
        shapes = tuple(dict.fromkeys(free.get(name, []), torch.export.Dim.DYNAMIC) for name in inputs)
        takes_any = "tensors" in inspect.signature(model.forward).parameters
        options["dynamic_shapes"] = (shapes,) if takes_any else shapes
    elif free:
        options["dynamic_axes"] = {
            name: {axis: f"{name}_{axis}" for axis in axes} for name, axes in free.items()
        }
    # The older exporter gives every module the mode of the outermost one afterwards.
    if "training" not in options:
        model.eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamo=dynamo,
            verbose=False,
            **options,
        )
    return path

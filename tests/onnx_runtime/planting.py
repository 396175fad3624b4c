"""Ways to plant a mistake in an export, or in the host that runs it."""

import copy

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16

from onnx_runtime.models import noise
from onnx_runtime.pretrained import Job


def as_exported(job, path, dynamo=False):
    return job.export(path, dynamo)


def edited(change):
    def plant(job, path):
        model = onnx.load(job.plain(path))
        onnx.save(change(model) or model, path)
        return path

    return plant


def node_named(model, name):
    return next(node for node in model.graph.node if node.name == name)


def attributes(name, op=None, **values):
    """None takes one away."""

    def change(model):
        node = node_named(model, name)
        node.op_type = op or node.op_type
        kept = [it for it in node.attribute if it.name not in values]
        del node.attribute[:]
        node.attribute.extend(kept)
        node.attribute.extend(onnx.helper.make_attribute(*it) for it in values.items() if it[1] is not None)

    return edited(change)


def constant(name, place, alter):
    """Gives the node a changed copy of one of its constant inputs."""

    def change(model):
        node, values = node_named(model, name), {it.name: it for it in model.graph.initializer}
        for other in model.graph.node:
            if other.op_type in ("Constant", "Identity"):
                values[other.output[0]] = (
                    other.attribute[0].t if other.attribute else values.get(other.input[0])
                )
        array = onnx.numpy_helper.to_array(values[node.input[place]])
        node.input[place] = "changed"
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.asarray(alter(array), array.dtype), "changed")
        )

    return edited(change)


def without(name):
    def change(model):
        node = node_named(model, name)
        node.op_type = "Identity"
        del node.input[1:], node.attribute[:]

    return edited(change)


def exchanged(*ports):
    def change(model):
        other = dict(zip(ports, reversed(ports), strict=True))
        for node in model.graph.node:
            node.input[:] = [other.get(name, name) for name in node.input]

    return edited(change)


def from_changed(change, dynamo=False, **options):
    """Exports the model as it is after `change`, and then puts it back."""

    def plant(job, path):
        state = copy.deepcopy(job.model.state_dict())
        change(job.model)
        job.export(path, dynamo, **options)
        job.model.eval().load_state_dict(state)
        return path

    return plant


def stale(name, dynamo=False):
    def drift(model):
        weight = model.state_dict()[name]
        weight += 0.05 * weight.std() * noise(*weight.shape)

    return from_changed(drift, dynamo)


def training(name):
    mode = torch.onnx.TrainingMode.PRESERVE
    return from_changed(
        lambda it: it.train(True) and [part.eval() for key, part in it.named_children() if key != name],
        training=mode,
        do_constant_folding=False,
    )


in_float16 = edited(lambda model: convert_float_to_float16(model, keep_io_types=True))


def hosted(feed=lambda inputs: inputs, make=Job.plain, level=99, **settings):
    """A host, which has its own inputs or settings."""

    def plant(job, path):
        import layerdiff

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel(level)
        for setting in settings.items():
            options.add_session_config_entry(*setting)
        inputs = {name: tensor.numpy() for name, tensor in job.inputs().items()}
        model = make(job, path)
        with layerdiff.record(path.with_suffix("")) as trace:
            session = onnxruntime.InferenceSession(model, options)
            given = feed(list(inputs.values()))
            session.run(
                None,
                {
                    port.name: np.ascontiguousarray(it)
                    for port, it in zip(session.get_inputs(), given, strict=True)
                },
            )
        return trace

    return plant


def image(change):
    return hosted(lambda inputs: [change(inputs[0])])

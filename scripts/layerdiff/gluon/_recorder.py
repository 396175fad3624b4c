"""Turns the calls of Gluon blocks and MXNet operators into the records that a PyTorch program would give."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

import mxnet

from layerdiff._recording import Recording
from layerdiff._subtrace import SubTrace, Tensor, say
from layerdiff.gluon._arrays import ArrayTracker
from layerdiff.gluon._blocks import arrays_in, graph_of, named_blocks, type_of
from layerdiff.gluon._calls import Aten, Call, view_of
from layerdiff.gluon._operators import translate

_LIBRARIES = (os.path.dirname(mxnet.__file__) + os.sep, os.path.dirname(__file__) + os.sep, "<string>")
_INT64 = 4  # as an ATen argument


class _Module(NamedTuple):
    block: Any
    number: int
    is_captured: bool


class _OpenCall(NamedTuple):
    module: _Module
    number: int
    inputs: list[Tensor]


class Recorder:
    """Begins its sub-trace with the first model call."""

    def __init__(self, recording: Recording) -> None:
        self.busy = threading.Lock()  # held for a model call
        self._recording = recording
        self._trace: SubTrace
        self._arrays: ArrayTracker
        self._has_begun = self._has_stopped = False
        self._models: dict[tuple[tuple[str, int], ...], dict[int, _Module]] = {}
        self._modules: dict[int, _Module] = {}
        self._owners: dict[int, tuple[Any, tuple[int, str]]] = {}  # by the id of a parameter's array
        self._numbers: dict[tuple[object, ...], int] = {}
        self._stack: list[_OpenCall] = []
        self._recurrent_weights: list[Tensor] = []
        self._run = -1
        self._call_count = 0

    @property
    def is_recording(self) -> bool:
        return not self._has_stopped and (not self._has_begun or self._trace.is_open)

    def begin(self) -> None:
        if not self._has_begun:
            self._trace = SubTrace(self._recording, holds_arrays=False)
            self._has_begun = True
            self._trace.add("property", key="libtorch", value=f"none (MXNet {mxnet.__version__})")
            self._arrays = ArrayTracker(self._trace)

    def close(self, stopped_early: str = "") -> None:
        self._has_stopped = True
        if self._has_begun:
            self._trace.close(stopped_early)
        elif stopped_early:
            say(f"not recording: {stopped_early}")

    def give_up(self, error: Exception) -> None:
        self.close(str(error) if isinstance(error, RuntimeError) else repr(error))

    def start_run(self, root: Any) -> bool:
        """Returns whether this call of the model is to be recorded."""
        self.begin()
        self._run += 1
        if not self._trace.selects_run(self._run):
            return False
        blocks = named_blocks(root)
        key = tuple((name, id(block)) for name, block in blocks)
        if key not in self._models:
            self._models[key] = self._declare(blocks)
        self._modules = self._models[key]
        for module in self._modules.values():
            self._note_parameters(module)
        return True

    def end_run(self) -> None:
        self._unwind(0)
        self._owners.clear()
        self._arrays.forget_activations()

    def enter(self, block: Any, arguments: tuple[object, ...]) -> None:
        named = arrays_in(arguments)
        if not named:  # Gluon passes symbols through a model to infer its shapes
            return
        self._call_count += 1
        self._stack.append(_OpenCall(self._modules[id(block)], self._call_count, []))
        inputs = self._stack[-1].inputs
        inputs += self._read_all([array for _, array in named])
        names = [name if len(named) > 1 else "" for name, _ in named]
        self._trace.add(
            "enter", scope=self._scope(), inputs=list(zip(names, inputs)) if len(self._stack) == 1 else []
        )

    def leave(self, block: Any, arguments: tuple[object, ...], output: object) -> None:
        depths = [depth for depth, call in enumerate(self._stack) if call.module.block is block]
        if not depths or not arrays_in(arguments):
            return
        self._unwind(depths[-1] + 1)
        call, named = self._stack[-1], arrays_in(output)
        # A block that computes with NumPy or in a cached graph runs no operator that can be seen.
        if unexplained := [array for _, array in named if self._find(array) is None]:
            weights = self._read_all(
                [weight._data[0] for weight in block._reg_params.values() if weight._data]
            )
            self._opaque(type_of(block), {}, call.inputs + weights, unexplained)
        outputs = zip((name for name, _ in named), self._read_all([array for _, array in named]))
        self._trace.add("leave", call=call.number, threw=False, outputs=list(outputs))
        self._stack.pop()

    def operator_inputs(self, arrays: Sequence[Any]) -> list[Tensor] | None:
        """None outside the model, as in a hook of the program's own that runs before ours."""
        return self._read_all(arrays) if self._stack else None

    def _read_all(self, arrays: Sequence[Any]) -> list[Tensor]:
        return [
            self._find(array) or self._arrays.add(array, self._captures, is_computed=False)
            for array in arrays
        ]

    def operator(
        self,
        name: str,
        attributes: dict[str, str],
        arrays: Sequence[Any],
        inputs: list[Tensor],
        result: object,
    ) -> None:
        if name == "_rnn_param_concat":  # ATen's recurrent layers take the parts
            self._recurrent_weights = inputs
            return
        if name == "RNN":
            inputs, self._recurrent_weights = inputs + self._recurrent_weights, []
        if name == "Embedding" and inputs[0].dtype != "int64":  # MXNet's indices are usually floats
            inputs[0] = self._as_indices(arrays[0], inputs[0])
        outputs = [array for _, array in arrays_in(result)]
        shapes = [tuple(array.shape) for array in outputs]
        call = Call(name, attributes, inputs, shapes, mxnet.autograd.is_training())
        translation = translate(call) if outputs else None
        if translation is None:
            self._opaque(name, attributes, inputs, outputs)
        elif not isinstance(translation, Aten):
            for view, array in zip(translation, outputs):
                self._rearranged(inputs[0], view, array)
        elif translation.returns_input:
            self._add_operator(translation, [self._arrays.alias(outputs[0], inputs[0])], is_view=True)
        else:
            self._add_operator(translation, self._computed(outputs))

    def indexed(self, array: Any, key: Any, result: Any) -> None:
        if self._stack and arrays_in(result):
            # The extra axis keeps NumPy from reading an element.
            index = (*key, None) if isinstance(key, tuple) else (key, None)
            (source,) = self._read_all([array])
            self._rearranged(source, view_of(source, lambda values: values[index]), result)

    @property
    def _captures(self) -> bool:
        return self._stack[-1].module.is_captured

    def _declare(self, blocks: list[tuple[str, Any]]) -> dict[int, _Module]:
        by_name: dict[str, _Module] = {}
        for name, block in blocks:
            parent = by_name.get(name.rpartition(".")[0], by_name.get(""))
            number = self._trace.add(
                "module", parent=parent.number if parent else 0, name=name, type=type_of(block)
            )
            by_name[name] = _Module(
                block, number, bool(parent and parent.is_captured) or self._trace.selects_module(name)
            )
        return {id(module.block): module for module in by_name.values()}

    def _unwind(self, depth: int) -> None:
        """No hook ends a call that raises."""
        while len(self._stack) > depth:
            self._trace.add("leave", call=self._stack.pop().number, threw=True, outputs=[])

    def _find(self, array: Any) -> Tensor | None:
        if id(array) not in self._owners:
            self._note_parameters(self._stack[-1].module)  # they may have been initialised just now
        _, parameter = self._owners.get(id(array), (None, None))
        return self._arrays.find(array, self._captures, parameter)

    def _note_parameters(self, module: _Module) -> None:
        if graph_of(module.block):
            return  # they belong to its nodes
        for name, parameter in module.block._reg_params.items():
            for array in parameter._data or []:  # one for each device
                self._owners.setdefault(id(array), (array, (module.number, name)))

    def _computed(self, arrays: Sequence[Any]) -> list[Tensor]:
        return [self._arrays.add(array, self._captures, is_computed=True) for array in arrays]

    def _rearranged(self, source: Tensor, view: Tensor, array: Any) -> None:
        """MXNet copies where PyTorch has a view."""
        if view != source:
            place = {"size": view.shape, "stride": view.strides, "storage_offset": view.offset}
            self._add_operator(Aten("as_strided", {"self": source, **place}), [view], is_view=True)
        is_view = self._arrays.is_whole(view)
        results = [self._arrays.alias(array, view)] if is_view else self._computed([array])
        self._add_operator(Aten("reshape", {"self": view, "shape": array.shape}), results, is_view)

    def _as_indices(self, array: Any, floats: Tensor) -> Tensor:
        indices = self._arrays.cast_to_int64(array, self._captures)
        self._add_operator(Aten("_to_copy", {"self": floats, "dtype": _INT64}), [indices])
        return indices

    def _opaque(
        self, name: str, attributes: dict[str, str], inputs: list[Tensor], outputs: Sequence[Any]
    ) -> None:
        arguments = {f"input{index}": tensor for index, tensor in enumerate(inputs)} | attributes
        self._add_operator(Aten(name, arguments), self._computed(outputs), namespace="mxnet")

    def _add_operator(
        self, op: Aten, results: list[Tensor], is_view: bool = False, namespace: str = "aten"
    ) -> None:
        name, _, overload = op.name.partition(".")
        schema = self._once(
            "schema", name=f"{namespace}::{name}", overload=overload, arguments=tuple(op.arguments)
        )
        self._trace.add(
            "operator",
            schema=schema,
            scope=self._scope(),
            arguments=list(op.arguments.values()),
            results=results,
            written=[] if is_view else results,
        )

    def _once(self, kind: str, **fields: object) -> int:
        key = (kind, *fields.values())
        if key not in self._numbers:
            self._numbers[key] = self._trace.add(kind, **fields)
        return self._numbers[key]

    def _scope(self) -> list[int]:
        frame: FrameType = sys._getframe()
        while frame.f_back is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
            frame = frame.f_back
        site = self._once(
            "site", file=frame.f_code.co_filename, function=frame.f_code.co_name, line=frame.f_lineno
        )
        call = self._stack[-1]
        return [0, self._run, call.module.number, call.number, site]

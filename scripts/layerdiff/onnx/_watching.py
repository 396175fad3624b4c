"""Wraps the methods that make a session, bind its values and run it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import onnxruntime

from layerdiff.onnx._native import library
from layerdiff.onnx._twin import Twin, is_recorders_own

_Proceed = Callable[[], Any]
_Arguments = Mapping[str, Any]
_NUMPY_NAMES = {"tensor(float)": "float32", "tensor(double)": "float64", "tensor(int64)": "int64"}
_NUMPY_NAMES |= {"tensor(int32)": "int32", "tensor(bool)": "bool"}

_twins: weakref.WeakKeyDictionary[Any, Twin] = weakref.WeakKeyDictionary()
_libraries: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()
# For a binding: how to read each input when the session runs, and the names of its outputs.
_bound_inputs: weakref.WeakKeyDictionary[Any, dict[str, _Proceed]] = weakref.WeakKeyDictionary()
_bound_outputs: weakref.WeakKeyDictionary[Any, dict[str, None]] = weakref.WeakKeyDictionary()


def _libraries_of(session: Any) -> list[str]:
    options = session._sess_options_initial
    return [] if options is None else _libraries.get(options, [])


def _plain(value: Any) -> Any:
    return value.numpy() if isinstance(value, onnxruntime.OrtValue) and value.is_tensor() else value


def _record(session: Any, feed: _Proceed, proceed: _Proceed, outputs: Callable[[Any], _Arguments]) -> Any:
    try:
        inputs = feed()
        if (twin := _twins.get(session)) is None:  # it is older than the recording
            twin = _twins[session] = Twin(session, _libraries_of(session), is_late=True)
    except Exception as error:
        library().layerdiff_onnx_pass_over(str(error).encode(errors="replace"))
    else:
        return twin.record(inputs, proceed, outputs)
    return proceed()


def _create(proceed: _Proceed, given: _Arguments) -> None:
    proceed()
    session = given["self"]
    with contextlib.suppress(Exception):  # its first call then tries again, and says why
        _twins.pop(session, None)
        _twins[session] = Twin(session, _libraries_of(session), given.get("disabled_optimizers"))


def _register_library(proceed: _Proceed, given: _Arguments) -> None:
    proceed()
    options, path = given["args"]
    _libraries.setdefault(options, []).append(path)


def _lend_weights(proceed: _Proceed, _: _Arguments) -> None:
    library().layerdiff_onnx_lend_weights()
    proceed()


def _run(proceed: _Proceed, given: _Arguments) -> Any:
    session, output_names, values = list(given.values())[:3]

    def feed() -> dict[str, Any]:
        dtypes = {port.name: _NUMPY_NAMES.get(port.type) for port in session.get_inputs()}
        return {
            name: np.array(value, dtypes[name]) if isinstance(value, list) and dtypes[name] else _plain(value)
            for name, value in values.items()
        }

    names = output_names or [port.name for port in session.get_outputs()]
    return _record(session, feed, proceed, lambda results: dict(zip(names, map(_plain, results))))


def _run_bound(proceed: _Proceed, given: _Arguments) -> Any:
    session, binding = given["self"], given["iobinding"]

    def feed() -> dict[str, Any]:
        readers = _bound_inputs.get(binding, {})
        if binding not in _bound_outputs or any(port.name not in readers for port in session.get_inputs()):
            raise LookupError("its values were bound before the recording began")
        return {name: read() for name, read in readers.items()}

    def outputs(_: object) -> _Arguments:
        return dict(zip(_bound_outputs[binding], binding.copy_outputs_to_cpu()))

    return _record(session, feed, proceed, outputs)


def _at_address(given: _Arguments) -> Any:
    if given["device_type"] != "cpu":
        raise ValueError(f"its input {given['name']} is bound to an address in {given['device_type']} memory")
    dtype, shape = np.dtype(given["element_type"]), tuple(given["shape"])
    memory = (ctypes.c_char * (int(np.prod(shape)) * dtype.itemsize)).from_address(given["buffer_ptr"])
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def _bind_input(proceed: _Proceed, given: _Arguments) -> None:
    proceed()
    binding, name, value = list(given.values())[:3]
    fields = {key: it for key, it in given.items() if key != "self"}
    read = (
        functools.partial(_at_address, fields) if "buffer_ptr" in given else functools.partial(_plain, value)
    )
    _bound_inputs.setdefault(binding, {})[name] = read


def _bind_output(proceed: _Proceed, given: _Arguments) -> None:
    proceed()
    _bound_outputs.setdefault(given["self"], {})[given["name"]] = None


def _clear(bound: weakref.WeakKeyDictionary[Any, Any], proceed: _Proceed, given: _Arguments) -> None:
    proceed()
    bound.pop(given["self"], None)


_WRAPPERS: list[tuple[type, str, Callable[[_Proceed, _Arguments], Any]]] = [
    (onnxruntime.InferenceSession, "_create_inference_session", _create),
    (onnxruntime.InferenceSession, "run", _run),
    (onnxruntime.InferenceSession, "run_with_ort_values", _run),
    (onnxruntime.InferenceSession, "run_with_iobinding", _run_bound),
    (onnxruntime.SessionOptions, "register_custom_ops_library", _register_library),
    (onnxruntime.SessionOptions, "add_external_initializers", _lend_weights),
    (onnxruntime.SessionOptions, "add_external_initializers_from_files_in_memory", _lend_weights),
    (onnxruntime.IOBinding, "bind_input", _bind_input),
    (onnxruntime.IOBinding, "bind_cpu_input", _bind_input),
    (onnxruntime.IOBinding, "bind_ortvalue_input", _bind_input),
    (onnxruntime.IOBinding, "bind_output", _bind_output),
    (onnxruntime.IOBinding, "bind_ortvalue_output", _bind_output),
    (onnxruntime.IOBinding, "clear_binding_inputs", functools.partial(_clear, _bound_inputs)),
    (onnxruntime.IOBinding, "clear_binding_outputs", functools.partial(_clear, _bound_outputs)),
]


def _wrapped(
    method: Callable[..., Any], wrapper: Callable[[_Proceed, _Arguments], Any]
) -> Callable[..., Any]:
    # A method of the extension itself has no signature.
    signature = inspect.signature(method if inspect.isfunction(method) else lambda *args: None)

    @functools.wraps(method)
    def watched(*args: Any, **kwargs: Any) -> Any:
        proceed = functools.partial(method, *args, **kwargs)
        try:
            given = None if is_recorders_own() else signature.bind(*args, **kwargs).arguments
        except TypeError:
            given = None  # the method has its own words for that
        return proceed() if given is None else wrapper(proceed, given)

    return watched


@contextlib.contextmanager
def watching_sessions() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        undo.callback(_twins.clear)
        for owner, name, wrapper in _WRAPPERS:
            if not hasattr(owner, name):  # in an older release
                continue
            own = vars(owner).get(name)
            # Under `layerdiff run`, a block finds them wrapped already.
            method = inspect.unwrap(getattr(owner, name))
            setattr(owner, name, _wrapped(method, wrapper))
            undo.callback(*((delattr, owner, name) if own is None else (setattr, owner, name, own)))
        yield

"""`python host.py MODEL [WAY...]` is host.cpp in Python."""

import mmap
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime


def sines(number):
    return np.sin(np.arange(2 * (3 + number) * 8) + number).astype(np.float32).reshape(2, -1, 8)


def open_session(path, ways):
    options = onnxruntime.SessionOptions()
    if "lent" in ways:  # in memory that is gone once the session is made
        with open(Path(path).with_name("data"), "rb") as file:
            weights = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        options.add_external_initializers_from_files_in_memory(["data"], [weights], [len(weights)])
    return onnxruntime.InferenceSession(Path(path).read_bytes() if "memory" in ways else path, options)


def call(session, x, ways):
    if "values" in ways:
        return session.run_with_ort_values(["y"], {"x": onnxruntime.OrtValue.ortvalue_from_numpy(x)})[
            0
        ].numpy()
    if not ways & {"binding", "in-place"}:
        return session.run(None, input_feed={"x": x.tolist() if "lists" in ways else np.asfortranarray(x)})[0]
    binding = session.io_binding()
    if "in-place" in ways:
        for bind, name in (binding.bind_input, "x"), (binding.bind_output, "y"):
            bind(name, "cpu", 0, np.float32, x.shape, x.ctypes.data)
    else:
        binding.bind_cpu_input("x", x)
        binding.bind_output("y")
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()[0]


def main(path, *words):
    ways = set(words)
    shared = open_session(path, ways)

    def work(number):
        return call(open_session(path, ways) if "sessions" in ways else shared, sines(number), ways)

    for result in ThreadPoolExecutor(4 if "threads" in ways else 1).map(work, range(4)):
        print(result.tobytes().hex())


if __name__ == "__main__":
    main(*sys.argv[1:])

import functools
import itertools

import pytest
import torch

from .converting import converted
from .models import generate, llama_command, seeded


@pytest.fixture(scope="session")
def reference_of(tmp_path_factory):
    """A seeded model, and its trace."""
    import layerdiff

    @functools.cache
    def recorded(name, **changes):
        model = seeded(name, **changes)
        with torch.no_grad(), layerdiff.record(tmp_path_factory.mktemp("ggml") / name) as trace:
            generate(model)
        return model, trace

    return recorded


@pytest.fixture
def port(tool, tmp_path):
    """Records a command, and returns the trace."""
    numbers = itertools.count()

    def recorded(*command, **options):
        trace = tmp_path / f"port-{next(numbers)}"
        tool.record(trace, *command, **options)
        return trace

    return recorded


@pytest.fixture
def traces(reference_of, port, tmp_path):
    """Of a seeded model and of its conversion."""

    def recorded(name, kind="F32", *options, plant=None, reference=None, **command):
        model, trace = reference_of(name, **reference or {})
        conversion = converted(model)
        if plant:
            plant(conversion)
        file = conversion.write(tmp_path / "model.gguf", kind)
        return trace, port(*llama_command(file, *options, **command))

    return recorded

import itertools
import os
import sys
import warnings

import networks
import pytest
import torch
import torchscript  # noqa: F401
from devices import DEVICES
from product import BUILD, Product

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(BUILD / "lib" / "layerdiff" / "python"))


@pytest.fixture(scope="session")
def tool():
    return Product(BUILD / "bin" / "layerdiff")


@pytest.fixture
def record(tmp_path):
    """Records a function of no arguments in this process, and returns the trace."""
    import layerdiff

    numbers = itertools.count()

    def recorded(action, **options):
        with torch.no_grad(), layerdiff.record(tmp_path / f"recorded-{next(numbers)}", **options) as trace:
            action()
        return trace

    return recorded


@pytest.fixture(params=DEVICES)
def device(request):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield request.param


@pytest.fixture
def judge(tool, record):
    """Compares two functions of no arguments."""
    return lambda reference, candidate, *flags: tool.compare(record(reference), record(candidate), *flags)


@pytest.fixture(scope="session")
def archives(tmp_path_factory):
    """The seeded network as TorchScript, by form."""
    directory = tmp_path_factory.mktemp("archives")
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        scripted = torch.jit.script(networks.seeded())
        scripted.save(directory / "scripted.pt")
        torch.jit.freeze(scripted).save(directory / "frozen.pt")
        torch.jit.trace(networks.seeded(), networks.image()).save(directory / "traced.pt")
    return {path.stem: path for path in directory.iterdir()}

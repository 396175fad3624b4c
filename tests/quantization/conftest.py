import sys

import pytest
from product import CHECKOUT

sys.path.append(str(CHECKOUT))  # for the models that the benchmark shares


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "quantization":
            item.add_marker(pytest.mark.filterwarnings("ignore:.*(deprecated|reduce_range)"))

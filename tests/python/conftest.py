import os
import sys
from pathlib import Path

import pytest
import torch

# Tests in subfolders import `support` too.
sys.path.insert(0, str(Path(__file__).parent))
pytest.register_assert_rewrite("support")
torch.manual_seed(0)  # For what test modules draw as they are imported.


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


@pytest.fixture(scope="session")
def real_models():
    """The folder of pretrained models that OVBRIDGE_TEST_MODELS names."""
    folder = os.environ.get("OVBRIDGE_TEST_MODELS")
    if not folder:
        pytest.skip("OVBRIDGE_TEST_MODELS is not set")
    return Path(folder)


@pytest.fixture
def fresh_dynamo():
    """Past its limit of graphs for one piece of code, `torch.compile` stops calling the backend."""
    torch.compiler.reset()

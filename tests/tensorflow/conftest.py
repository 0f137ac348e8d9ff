import sys
from pathlib import Path

import keras
import pytest

from ovbridge.tensorflow import _buffers, _in_place, _variables

sys.path.insert(0, str(Path(__file__).parent))
sys.path.append(str(Path(__file__).parents[1] / "python"))  # For `replays`.
pytest.register_assert_rewrite("checks")


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(params=["words", "ops"])
def either_way(request, monkeypatch):
    """Variables are watched by reading TensorFlow's memory, or by ops where its layout is not found."""
    for module in (_buffers, _in_place, _variables) if request.param == "ops" else ():
        monkeypatch.setattr(module, "layout", lambda: None)

import sys
from pathlib import Path

import keras
import pytest

sys.path.insert(0, str(Path(__file__).parent))
pytest.register_assert_rewrite("checks")


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)

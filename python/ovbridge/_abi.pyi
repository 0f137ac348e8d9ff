# The build generates _abi.py from ovbridge.h.
from typing import Any

ffi: Any

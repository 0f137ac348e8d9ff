"""Tells the model's code, which tracing watches, from PyTorch, NumPy and the standard library, which it trusts."""

import os
import sys
import sysconfig
from functools import lru_cache
from importlib.util import find_spec

import numpy
import torch

_PACKAGES = frozenset({"torch", "numpy", "ovbridge", "typing_extensions", *sys.stdlib_module_names})
_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")
LIBRARY_FOLDERS = tuple(
    os.path.join(os.path.dirname(file), "") for file in (torch.__file__, numpy.__file__, os.path.dirname(__file__))
)
# PyTorch computes with symbolic sizes in these, which are slow to import.
_ALGEBRA_FOLDERS = tuple(
    os.path.join(os.path.dirname(spec.origin), "")
    for spec in map(find_spec, ("sympy", "mpmath"))
    if spec and spec.origin
)


def package_of(thing: object) -> str:
    """The top-level package that defines a class or a function."""
    return str(getattr(thing, "__module__", None)).partition(".")[0]


def is_library_name(module_name: str) -> bool:
    return module_name.partition(".")[0] in _PACKAGES


def is_library_class(cls: type) -> bool:
    return package_of(cls) in _PACKAGES


def is_users_hook(hook: object) -> bool:
    """Whether a forward hook is there to observe a module, and not a library's way of implementing a layer."""
    return package_of(getattr(hook, "func", hook)) not in ("torch", "transformers")


@lru_cache(maxsize=4096)
def is_library_file(file: str) -> bool:
    if file.startswith(LIBRARY_FOLDERS) or file.startswith("<frozen ") or file.endswith("typing_extensions.py"):
        return True
    if file.startswith(_ALGEBRA_FOLDERS):
        return True
    return file.startswith(_STANDARD_LIBRARY) and "site-packages" not in file

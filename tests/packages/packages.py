"""What the tests of dist/ share. They use it from outside the checkout, as a new user would."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DIST = ROOT / "dist"
CONDA = Path(sys.prefix).resolve()

needs_dist = pytest.mark.skipif(not DIST.is_dir(), reason="needs `make dist`")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def only(pattern):
    (path,) = DIST.glob(pattern)
    return path


def libraries_in(maps):
    """The shared libraries in the text of /proc/self/maps."""
    return {Path(line.split(maxsplit=5)[5]) for line in maps.splitlines() if ".so" in line}

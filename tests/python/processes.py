"""Runs code in a new interpreter, for what a process does only once."""

import os
import subprocess
import sys
import textwrap


def run_python(code, *arguments, python=sys.executable, **variables):
    """The output of a script that must end cleanly."""
    command = [python, "-c", textwrap.dedent(code), *map(str, arguments)]
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()

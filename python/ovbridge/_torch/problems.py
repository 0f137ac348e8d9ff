"""Why a call cannot be replayed, in the form that reports use."""

import json

from ovbridge._report import Fallback


class Unreplayable(Exception):
    """A value that a replay could not recognise or rebuild."""

    def __init__(self, found: str) -> None:
        super().__init__(found)
        self.found = found


def problem_json(problem: Fallback) -> bytes:
    """A problem as the core reads it. Names from the model may hold any text."""
    return json.dumps(problem._asdict(), ensure_ascii=False).encode(errors="replace")

"""The `ovbridge` command. PyTorch is imported only for a model that needs it."""

import logging
from collections.abc import Sequence

from ovbridge._cli.arguments import parser
from ovbridge._cli.terminal import LogHandler, errors
from ovbridge._errors import Error
from ovbridge._native import log

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    arguments = parser().parse_args(argv)
    handler, level = LogHandler(), log.level
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if arguments.verbose else level)
    try:
        return int(arguments.run(arguments))
    except Error as error:
        if arguments.verbose:
            raise
        errors.print(f"ovbridge: {error}", style="red")
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        log.removeHandler(handler)
        log.setLevel(level)

from argparse import Namespace

from ovbridge._cli import files
from ovbridge._cli.settings import options_of
from ovbridge._cli.terminal import output, step
from ovbridge._errors import InvalidArgumentError


def run(arguments: Namespace) -> int:
    """Write a PyTorch model as a file, after checking it against PyTorch."""
    if files.is_file(arguments.model):
        raise InvalidArgumentError(f"Expected a PyTorch model, but found {arguments.model}, which is exported already.")
    options = options_of(arguments)
    files.require_pytorch()
    from ovbridge._cli.subject import Subject

    subject = Subject(arguments, batch=2)  # Code often treats a size of one apart.
    with step(f"Exporting to {arguments.output}"):
        subject.export(arguments.output, options)
    output.print(f"Wrote {arguments.output}.")
    return 0

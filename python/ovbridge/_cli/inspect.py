from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import ovbridge
from ovbridge._cli import files
from ovbridge._cli.settings import options_of
from ovbridge._cli.terminal import output, print_table, step
from ovbridge._errors import InvalidArgumentError

_PROFILED_CALLS = 20


def run(arguments: Namespace) -> int:
    """Show a file's inputs, outputs and layers, or which parts of a PyTorch model run on OpenVINO."""
    (_inspect_file if files.is_file(arguments.model) else _inspect_model)(arguments, options_of(arguments))
    return 0


def _inspect_file(arguments: Namespace, options: dict[str, Any]) -> None:
    path = Path(arguments.model)
    if arguments.report or arguments.profile:
        raise InvalidArgumentError(f"Expected a PyTorch model with --report or --profile, but found the file {path}.")
    model = files.load(path, options)
    is_ir = path.suffix.lower() == ".xml"
    parts = [part for part in (path, *([path.with_suffix(".bin")] if is_ir else [])) if part.exists()]
    output.print(", ".join(f"{part} ({part.stat().st_size / 1e6:.2f} MB)" for part in parts), end="\n\n")
    files.print_ports(model)
    if model.metadata:
        output.print()
        files.print_metadata(model)
    if is_ir:
        counts = Counter(layer.get("type", "") for layer in ElementTree.parse(path).iterfind("layers/layer"))
        output.print()
        print_table(["Layer", "Count"], [(kind, str(count)) for kind, count in counts.most_common()])


def _inspect_model(arguments: Namespace, options: dict[str, Any]) -> None:
    files.require_pytorch()
    from ovbridge._cli.subject import Subject

    subject = Subject(arguments, batch=1)
    with ovbridge.report() as report:
        call = subject.compiled(options, report)
        if report.seconds_by_module:
            with step("Profiling", _PROFILED_CALLS) as show:
                for done in range(1, _PROFILED_CALLS):
                    call()
                    show(done)
    output.print(str(report))
    if arguments.report:
        report.save(arguments.report)

"""Time eager, ovbridge and the IR of OpenVINO's own converter, in Python and in C#, and print a Markdown table."""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import cases
import chart
import dynamo
import interfaces
import memory
import precision
import scaling
import sentences
import short_calls
import suite
import table
import tensorflow_cases
import training
from peer import openvino_library
from table import Lines, Row

CASES = [*cases.CASES, *suite.CASES, *short_calls.CASES, *training.CASES, *precision.CASES, *tensorflow_cases.CASES]
PYTHON_ONLY = [*suite.PYTHON_ONLY, *precision.PYTHON_ONLY, *tensorflow_cases.CASES]
# Python's cases that print a table of their own.
TABLES: dict[str, Callable[[Path | None], Lines]] = {
    "interfaces": lambda _: interfaces.measure(),
    "inductor": dynamo.against_inductor,
    "generate": lambda _: dynamo.generate(),
    "scaling": lambda _: scaling.measure(),
}
LANGUAGES = ["python", "csharp"]
CSHARP = Path(__file__).parent / "csharp/bin/Release/net10.0/Benchmarks.dll"


def unpacked(folder: Path, chosen: list[str], scratch: Path) -> Path:
    """The folder with the converter's IR: the given one, or `scratch` if the given one holds an archive."""
    archive = folder / "peer-ir.tar.xz"
    if not archive.exists():
        return folder
    with tarfile.open(archive) as tar:
        tar.extractall(scratch, (member for member in tar if Path(member.name).stem in chosen), filter="data")
    return scratch


def measure_csharp(chosen: list[str], peer: Path | None, minilm: Path | None) -> Iterator[Row]:
    job = {
        "cases": [case for case in chosen if case not in PYTHON_ONLY],
        "peer": peer and str(peer),
        "openvino": str(openvino_library()),
        "sentences": sentences.batches(minilm),
    }
    done = subprocess.run(["dotnet", CSHARP], input=json.dumps(job), stdout=subprocess.PIPE, text=True)
    yield from (Row(**json.loads(line)) for line in done.stdout.splitlines())
    done.check_returncode()


def measure_memory(peer: Path | None) -> Lines:
    with tempfile.TemporaryDirectory() as scratch:
        yield from memory.measure(peer and unpacked(peer, [memory.MODEL], Path(scratch)))


def select(group: Iterable[str], words: list[str]) -> list[str]:
    """The cases of a group that the words name, or all of them if they name no case at all."""
    return [case for case in group if case in words or set(words) <= set(LANGUAGES)]


def measure(words: list[str], peer: Path | None, minilm: Path | None) -> Iterator[Row]:
    chosen = precision.possible(select(CASES, words))
    if not chosen:
        return
    languages = [language for language in LANGUAGES if language in words] or LANGUAGES
    with tempfile.TemporaryDirectory() as scratch:
        peer = peer and unpacked(
            peer, [precision.peer_file(case.removesuffix("-plain")) for case in chosen], Path(scratch)
        )
        if "python" in languages:
            yield from tensorflow_cases.measure(chosen)
            for case in [case for case in chosen if case not in tensorflow_cases.CASES]:
                module = next((each for each in (precision, short_calls, suite) if case in each.CASES), cases)
                yield from training.measure(case) if case in training.CASES else module.measure(case, peer, minilm)
        if "csharp" in languages:
            yield from measure_csharp(chosen, peer, minilm)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words",
        nargs="*",
        type=str.lower,
        choices=[*CASES, *TABLES, "memory", *LANGUAGES],
        help="what to run (default: all)",
    )
    parser.add_argument("--peer", type=Path, help="a folder with peer-ir.tar.xz, or with NAME.xml for each model")
    parser.add_argument("--models", type=Path, help="a folder that holds all-MiniLM-L6-v2 (default: random weights)")
    parser.add_argument("--chart", type=Path, help="an SVG file for the speed-ups of the twelve models")
    arguments = parser.parse_args()
    peer = arguments.peer and arguments.peer.expanduser()
    minilm = arguments.models and arguments.models.expanduser() / "all-MiniLM-L6-v2"
    for folder in filter(None, [peer, minilm]):
        if not folder.is_dir():
            parser.error(f"expected a folder at {folder}")

    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    os.environ["TRANSFORMERS_VERBOSITY"] = "error"
    tuning = [
        f"{name}={value}" for name, value in os.environ.items() if name.startswith(("OMP_", "GOMP_", "OVBRIDGE_"))
    ]
    print(f"Medians on {os.cpu_count()} cores, at f32 unless a case names a precision.", *tuning, end="\n\n")
    if select(CASES, arguments.words):
        print(table.HEADER)
    rows = []
    for row in measure(arguments.words, peer, minilm):
        print(row, flush=True)
        rows.append(row)
    for line in (*suite.means(rows), *training.means(rows)):
        print(f"\n{line}")
    if arguments.chart:
        chart.draw(rows, arguments.chart)
    correct = all(row.correct for row in rows)
    if "python" in arguments.words or "csharp" not in arguments.words:
        tables = TABLES | {"memory": lambda _: measure_memory(peer)}
        for case in select(tables, arguments.words):
            print()
            for line, is_right in tables[case](minilm):
                print(line, flush=True)
                correct &= is_right
    return 0 if correct else 1


if __name__ == "__main__":
    sys.exit(main())

import argparse
import shelve
import sys
from collections import Counter
from contextlib import closing, nullcontext
from pathlib import Path

from conformance import page, suite


def parse_arguments():
    parser = argparse.ArgumentParser("python -m conformance", description="Compare ovbridge with eager PyTorch.")
    parser.add_argument("entries", nargs="*", default=["*"], help="names or patterns: add 'nn.functional.*' nn.GRU")
    parser.add_argument(
        "--dtype",
        nargs="+",
        default=["float32"],
        help="each may limit its samples, as in int64:3; `all` is the usual six, and `gradients`",
    )
    parser.add_argument("--samples", type=int, help="the most samples for each entry (default: all)")
    parser.add_argument(
        "--extremes", type=int, default=3, help="how many of them also get NaN, infinities and extreme integers"
    )
    parser.add_argument("--resume", type=Path, help="keep outcomes in this file, and rerun only those that failed")
    parser.add_argument("--page", type=Path, help="write the table of operators here")
    parser.add_argument("--verbose", "-v", action="store_true", help="print every outcome, not only failures")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    outcomes = []
    with (
        closing(suite.Worker()) as worker,
        shelve.open(arguments.resume) if arguments.resume else nullcontext({}) as kept,
    ):
        for choice in suite.ALL if arguments.dtype == ["all"] else arguments.dtype:
            dtype, _, limit = choice.partition(":")
            for name in worker.names(dtype, arguments.entries):
                job = name, dtype, int(limit) if limit else arguments.samples, arguments.extremes
                outcome = kept.get(repr(job))
                if outcome is None or suite.failure(outcome):
                    outcome = kept[repr(job)] = worker.check(*job)
                outcomes.append(outcome)
                if line := suite.failure(outcome) or (arguments.verbose and outcome):
                    print(line, flush=True)
            counts = Counter(outcome.status.value for outcome in outcomes if outcome.dtype == dtype)
            print(f"{dtype}:", ", ".join(f"{count} {status}" for status, count in counts.most_common()), flush=True)
    if not outcomes:
        sys.exit(
            f"No entry matches {' '.join(arguments.entries)}. Names are those of OpInfo.full_name and ModuleInfo.name."
        )
    if arguments.page:
        arguments.page.write_text(page.render(outcomes, sys.argv[1:]))
    sys.exit(any(suite.failure(outcome) for outcome in outcomes))


if __name__ == "__main__":
    main()

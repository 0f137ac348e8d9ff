"""Writes docs/operators.md from a run, by filling in page.md."""

import shlex
import textwrap
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from conformance import suite
from conformance.outcome import GRADIENTS, Status


def counted(outcome):
    """An entry that is known to decline does not count as whole because the run left those samples out."""
    known = outcome.status is Status.OPENVINO and not outcome.complete and suite.expected_decline(outcome.name)
    return replace(outcome, status=Status.DECLINED) if known else outcome


def render(outcomes, arguments):
    outcomes = [counted(outcome) for outcome in outcomes]
    backward = [outcome for outcome in outcomes if outcome.dtype == GRADIENTS]
    outcomes = [outcome for outcome in outcomes if outcome.dtype != GRADIENTS]
    float32 = [outcome for outcome in outcomes if outcome.dtype == "float32"]
    return (
        Path(__file__)
        .with_suffix(".md")
        .read_text()
        .format(
            arguments=shlex.join(arguments),
            op_counts=counts("OpInfo", [outcome for outcome in outcomes if not outcome.is_module]),
            module_counts=counts("ModuleInfo", [outcome for outcome in outcomes if outcome.is_module]),
            gradients=gradients(backward),
            declines=declines(float32),
            entries=listing(outcome.name for outcome in float32 if outcome.status is Status.OPENVINO),
            ops=listing({op.removeprefix("aten::") for outcome in outcomes for op in outcome.ops}),
        )
    )


def gradients(outcomes):
    declined = [each.name for each in outcomes if each.status is Status.DECLINED]
    return (
        Path(__file__)
        .with_name("gradients.md")
        .read_text()
        .strip()
        .format(
            counts=counts("OpInfo", outcomes),
            limit=max((outcome.samples for outcome in outcomes), default=0),
            entries=listing(name for name in declined if not suite.expected_decline(name)),
        )
    )


def table(header, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def counts(title, outcomes):
    rows = []
    for dtype in dict.fromkeys(outcome.dtype for outcome in outcomes):
        own = [outcome for outcome in outcomes if outcome.dtype == dtype]
        statuses = Counter(outcome.status for outcome in own)
        rows.append([f"`{dtype}`", len(own), sum(o.samples for o in own), *(statuses[status] for status in Status)])
    return table([title, "entries", "samples", *(status.value for status in Status)], rows)


def declines(outcomes):
    by_reason = defaultdict(list)
    for outcome in outcomes:
        if outcome.status is Status.DECLINED:
            by_reason[suite.expected_decline(outcome.name) or "Not expected"].append(f"`{outcome.name}`")
    return table(
        ["Why", "Entries"], [[reason, ", ".join(sorted(names))] for reason, names in sorted(by_reason.items())]
    )


def listing(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), 120, break_on_hyphens=False)

"""Run the linters and the tests side by side, and end with one line that counts them all."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

SOLUTION = "OvBridge.slnx"
TAP_UNIT = "build/native/tap/CMakeFiles/ovbridge_tap.dir/Unity/unity_0_cxx.cxx"  # The tap is compiled as one file.
SANITIZERS = Path("build/sanitizers")
FUZZ_TARGETS = ["blob", "cache", "ir", "notes", "npy", "onnx", "options", "packed", "tensor", "trace"]
TRX_OUTCOMES = {"Passed": "passed", "NotExecuted": "skipped"}


@dataclass
class Check:
    """A command. It counts as one test, unless it writes a file of results."""

    name: str
    command: Sequence[str | Path]
    results: Path | None = None

    def run(self) -> Counter[str]:
        start = time.monotonic()
        done = subprocess.run(self.command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
        counts = outcomes(self.results) if self.results and self.results.exists() else Counter[str]()
        if done.returncode and not counts["failed"]:
            counts["failed"] += 1
        elif not self.results:
            counts["passed"] += 1
        verdict = "FAILED" if counts["failed"] else "ok"
        tests = f"{counts.total()} tests, " if self.results else ""
        output = done.stdout if counts["failed"] else ""
        print(f"{verdict:6} {self.name} ({tests}{time.monotonic() - start:.0f} s)\n{output}", end="", flush=True)
        return counts


def outcomes(results: Path) -> Counter[str]:
    """Count the tests in pytest's JUnit XML or in dotnet's TRX."""
    root = ElementTree.parse(results).getroot()
    counts = Counter(
        TRX_OUTCOMES.get(test.attrib["outcome"], "failed") for test in root.iterfind(".//{*}UnitTestResult")
    )
    for test in root.iter("testcase"):
        tags = {child.tag for child in test}
        counts["failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"] += 1
    return counts


def sources(*suffixes: str, folder: str = "native") -> list[Path]:
    return sorted(path for suffix in suffixes for path in Path(folder).rglob(f"*{suffix}"))


def formatters(*, fix: bool) -> list[Check]:
    def mode(check: str, repair: str = "") -> list[str]:
        return (repair if fix else check).split()

    cpp = sources(".cpp", ".h") + sources(".cpp", ".h", folder="tests/native")
    return [
        Check("dotnet format", ["dotnet", "format", SOLUTION, "--no-restore", *mode("--verify-no-changes")]),
        Check("clang-format", ["clang-format", *mode("--dry-run --Werror", "-i"), *cpp]),
        Check("ruff check", ["ruff", "check", *mode("", "--fix")]),
        Check("ruff format", ["ruff", "format", *mode("--diff")]),
    ]


def linters() -> list[Check]:
    # conda's clang-tidy has no built-in headers such as stddef.h, so it borrows the compiler's.
    headers = subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()
    tidy = ["clang-tidy", "-p", "build/native", "--quiet", f"--extra-arg=-idirafter{headers}"]
    tidy.append(f"--extra-arg=-idirafter{headers}-fixed")
    folders = sorted({path.parent for path in sources(".cpp")} - {Path("native/tap")})
    return [
        Check("mypy", ["mypy"]),
        Check("clang-tidy native/tap", [*tidy, "--checks=-bugprone-suspicious-include", TAP_UNIT]),
        *(Check(f"clang-tidy {folder}", [*tidy, *folder.glob("*.cpp")]) for folder in folders),
        *formatters(fix=False),
    ]


def tests(folder: Path, *, slow: bool) -> list[Check]:
    checks = []
    # Two suites have processes of their own: one checks that nothing imports torch, and the other loads .NET.
    suites = {"pytest": [], "pytest tensorflow": ["tests/tensorflow"], "pytest pythonnet": ["tests/pythonnet"]}
    for name, paths in suites.items():
        junit = folder / f"{name}.xml"
        command = ["pytest", "-q", "-m", "slow" if slow else "not slow", f"--junitxml={junit}", *paths]
        checks.append(Check(name, command, junit))
    for project in sorted(Path("tests/dotnet").glob("*/*.csproj")):
        trx = folder / f"{project.stem}.trx"
        selection = ["--filter", "Category=Slow" if slow else "Category!=Slow", "--logger", f"trx;LogFileName={trx}"]
        checks.append(
            Check(project.stem, ["dotnet", "test", str(project), "--no-build", "-c", "Release", *selection], trx)
        )
    return checks


def fuzzers(seconds: int) -> list[Check]:
    common = [f"-max_total_time={seconds}", "-timeout=60", "-rss_limit_mb=4096", f"-artifact_prefix={SANITIZERS}/"]
    return [
        Check(f"fuzz {target}", [SANITIZERS / "fuzz", f"--target={target}", SANITIZERS / "corpus" / target, *common])
        for target in FUZZ_TARGETS
    ]


def sanitized() -> list[Check]:
    return [Check(f"sanitizer {kind}", [SANITIZERS / f"test-{kind}"]) for kind in ("address", "thread")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["test", "test-slow", "fuzz", "lint", "format"])
    parser.add_argument("--fuzz-seconds", type=int, default=60)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    # Workers that spin while they wait would starve the checks beside them.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("KMP_BLOCKTIME", "0")

    with tempfile.TemporaryDirectory() as folder:
        build = ["make", "build"]
        jobs = arguments.jobs
        if arguments.target == "test":
            build += ["dist", "sanitizers"]
            checks = tests(Path(folder), slow=False) + linters() + sanitized() + fuzzers(2)
        elif arguments.target == "fuzz":
            build = ["make", "sanitizers"]
            checks = sanitized() + fuzzers(arguments.fuzz_seconds)
        elif arguments.target == "test-slow":
            checks = tests(Path(folder), slow=True)
        elif arguments.target == "lint":
            checks = linters()
        else:
            build, checks, jobs = ["dotnet", "restore", SOLUTION], formatters(fix=True), 1

        print(f"Running {' '.join(build)}, then {len(checks)} checks", flush=True)
        counts = Check(" ".join(build), build).run()
        if not counts["failed"]:
            with ThreadPoolExecutor(jobs) as pool:
                counts = sum(pool.map(Check.run, checks), counts)

    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())

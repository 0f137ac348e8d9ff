"""Gives the package in this checkout the metadata of an installed one, so that its entry points are found."""

import tomllib
from pathlib import Path

import ovbridge

root = Path(__file__).parents[1]
project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
folder = root / "python" / "ovbridge.dist-info"
folder.mkdir(exist_ok=True)
(folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: ovbridge\nVersion: {ovbridge.__version__}\n")
with (folder / "entry_points.txt").open("w") as file:
    for group, entries in project["entry-points"].items():
        print(f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()), sep="\n", file=file)

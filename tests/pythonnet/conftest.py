"""These tests run in a process of their own, because .NET cannot be unloaded and does not survive a fork."""

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
os.environ.setdefault("DOTNET_ROOT", str(Path(sys.prefix, "lib/dotnet")))

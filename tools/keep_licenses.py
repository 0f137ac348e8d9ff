"""Copy each conda package's licence into the environment, for `make dist`. The package cache may not outlive it."""

import json
import shutil
import sys
from pathlib import Path

prefix = Path(sys.prefix)
for record in prefix.glob("conda-meta/*.json"):
    package = json.loads(record.read_bytes())
    licenses = Path(package["extracted_package_dir"], "info", "licenses")
    if licenses.is_dir():
        shutil.copytree(licenses, prefix / "share" / "licenses" / package["name"], dirs_exist_ok=True)

"""Gather conda's OpenVINO into one folder that loads in any process: the content of OvBridge.Runtime.linux-x64."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

PREFIX = Path(sys.prefix)
LIBRARIES = ["libopenvino*.so.????", "openvino-*/*.so", "libtbb.so.??", "libtbbmalloc.so.?"]
LICENSES = ["libopenvino", "tbb", "libstdc++"]

# The process may already hold an older libstdc++, which the loader would take for a library of the same name.
LIBSTDCXX = "libstdc++.so.6"
PRIVATE_LIBSTDCXX = "libstdc++-ovbridge.so.6"


def patchelf(library: Path, *arguments: str) -> None:
    subprocess.run(["patchelf", *arguments, library], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    shutil.rmtree(folder, ignore_errors=True)
    native = folder / "native"
    native.mkdir(parents=True)

    shutil.copy(PREFIX / "lib" / LIBSTDCXX, native / PRIVATE_LIBSTDCXX)
    patchelf(native / PRIVATE_LIBSTDCXX, "--set-soname", PRIVATE_LIBSTDCXX)
    for pattern in LIBRARIES:
        for source in (PREFIX / "lib").glob(pattern):
            library = Path(shutil.copy(source, native))
            patchelf(library, "--replace-needed", LIBSTDCXX, PRIVATE_LIBSTDCXX)
            patchelf(library, "--set-rpath", "$ORIGIN")
    for name in LICENSES:
        shutil.copytree(PREFIX / "share" / "licenses" / name, folder / "licenses" / name)
    # conda's libstdc++ comes with its exception alone, without the GPL that it is an exception to.
    shutil.copy(PREFIX / "share" / "licenses" / "ccache" / "GPL-3.0.txt", folder / "licenses" / "libstdc++")


if __name__ == "__main__":
    main()

"""Fill dist/ from the build tree: the wheel, the sdist, the NuGet packages and the archive for devices."""

import argparse
import platform
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import ovbridge

PREFIX = Path(sys.prefix)
DIST = Path("dist")
STAGE = Path("build/stage")  # It has a folder for each NuGet project, whose content goes into the package as it is.
WINDOWS = sys.platform == "win32"
PLATFORM = "win-x64" if WINDOWS else "linux-arm64" if platform.machine() == "aarch64" else "linux-x64"
NATIVE = Path("runtimes", PLATFORM, "native")

WINDOWS_LIBRARIES = ["Library/bin/openvino*.dll", "Library/bin/openvino-*/*.dll", "Library/bin/tbb*.dll"]
LINUX_LIBRARIES = ["lib/libopenvino*.so.????", "lib/openvino-*/*.so", "lib/libtbb.so.??", "lib/libtbbmalloc.so.?"]

# The process may already hold an older libstdc++, which the loader would take for a library of the same name.
# Ours supplies only what that one lacks, so it comes second: two that each serve a part of the process crash it.
LIBSTDCXX = "libstdc++.so.6"
PRIVATE_LIBSTDCXX = "libstdc++-ovbridge.so.6"


def run(*command: str | Path) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    if done.returncode:
        raise SystemExit(f"{done.stdout}\nFailed: {' '.join(map(str, command))}")


def install(component: str, prefix: Path) -> Path:
    run("cmake", "--install", "build/native", "--component", component, "--prefix", prefix.absolute())
    return prefix


def copy_license(name: str, package: Path) -> None:
    shutil.copytree(PREFIX / "share/licenses" / name, package / "licenses" / name)


def stage_openvino(package: Path) -> None:
    """Gather conda's OpenVINO into one folder that loads in any process."""
    native = package / NATIVE
    native.mkdir(parents=True)
    for pattern in WINDOWS_LIBRARIES if WINDOWS else LINUX_LIBRARIES:
        for library in PREFIX.glob(pattern):
            shutil.copy(library, native)
    copy_license("libopenvino", package)
    copy_license("tbb", package)
    if WINDOWS:
        return
    for library in list(native.iterdir()):
        run("patchelf", "--replace-needed", LIBSTDCXX, PRIVATE_LIBSTDCXX, library)
        run("patchelf", "--add-needed", LIBSTDCXX, library)
        run("patchelf", "--set-rpath", "$ORIGIN", library)
    shutil.copy(PREFIX / "lib" / LIBSTDCXX, native / PRIVATE_LIBSTDCXX)
    run("patchelf", "--set-soname", PRIVATE_LIBSTDCXX, native / PRIVATE_LIBSTDCXX)
    copy_license("libstdc++", package)
    # conda's libstdc++ comes with its exception alone, without the GPL that it is an exception to.
    shutil.copy(PREFIX / "share/licenses/ccache/GPL-3.0.txt", package / "licenses/libstdc++")


def pack_nuget() -> None:
    core = install("core", STAGE / "core") / "ovbridge/lib"
    shutil.copytree(core, STAGE / "OvBridge" / NATIVE, ignore=shutil.ignore_patterns("licenses"))
    shutil.copytree(core / "licenses", STAGE / "OvBridge/licenses")
    shutil.copytree(install("tap", STAGE / "tap") / "tap", STAGE / "OvBridge.TorchSharp" / NATIVE)
    for project in sorted(Path("dotnet").glob("*/*.csproj")):
        run("dotnet", "pack", project, "--disable-build-servers", "--output", DIST, f"-p:NativePlatform={PLATFORM}")


def pack_archive(openvino: Path) -> None:
    """The runner, the C library and OpenVINO, for a machine that has nothing installed."""
    name = f"ovbridge-{ovbridge.__version__}-{PLATFORM}"
    with tarfile.open(DIST / f"{name}.tar.gz", "w:gz", compresslevel=3) as archive:
        archive.add(install("sdk", STAGE / "sdk"), name)
        archive.add(openvino / NATIVE, f"{name}/{'bin' if WINDOWS else 'lib'}")
        archive.add(openvino / "licenses", f"{name}/share/licenses")


def pack_python(build_type: str) -> None:
    # With the flags of the build tree, ccache has every object.
    settings = ["-Cbuild-dir=build/wheel", f"-Ccmake.build-type={build_type}", "-Ccmake.define.OVB_WERROR=ON"]
    run(sys.executable, "-m", "build", "--no-isolation", "--sdist", "--wheel", "--outdir", DIST, *settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_type")
    build_type = parser.parse_args().build_type
    for folder in (DIST, STAGE):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    pack_python(build_type)
    openvino = STAGE / "OvBridge.Runtime"
    stage_openvino(openvino)
    pack_archive(openvino)
    pack_nuget()


if __name__ == "__main__":
    main()

"""The wheel, the sdist and an install from git."""

import email
import json
import os
import re
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from packages import CONDA, ROOT, libraries_in, needs_dist, only, run

pytestmark = needs_dist

COMPILE = """if True:
    import json, torch, ovbridge
    model = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.ReLU(), torch.nn.Linear(16, 3)).eval()
    fast = ovbridge.compile(model, fallback=False)
    with torch.no_grad():
        for x in torch.randn(4, 1, 4):
            torch.testing.assert_close(fast(x), model(x))
    assert fast.report().replays > 0
    assert torch._dynamo.lookup_backend("ovbridge").__module__.startswith("ovbridge.")
    ovbridge.export(model, (x,), "model.xml")
    print(json.dumps({"x": x.tolist(), "eager": model(x)[0].tolist(), "maps": open("/proc/self/maps").read()}))"""

LOAD = """if True:
    import json, sys, numpy, ovbridge
    output = ovbridge.load("model.xml")(numpy.float32(json.loads(sys.argv[1])))
    assert "torch" not in sys.modules
    print(output[0].tolist())"""


@pytest.fixture(scope="module")
def openvino(tmp_path_factory):
    """OpenVINO's libraries, laid out as its own wheel has them."""
    package = tmp_path_factory.mktemp("openvino") / "openvino"
    (package / "libs").mkdir(parents=True)
    (package / "__init__.py").write_text("raise ImportError('only the libraries are needed')")
    with zipfile.ZipFile(only("OvBridge.Runtime.*.nupkg")) as archive:
        for name in archive.namelist():
            if name.startswith("runtimes/"):
                (package / "libs" / Path(name).name).write_bytes(archive.read(name))
    return package


@pytest.fixture
def site(tmp_path):
    return tmp_path / "new user é" / "site"


def install(site, source):
    """A source build gets the flags of the build tree, so that ccache has its objects."""
    build_type = re.search(r"CMAKE_BUILD_TYPE:\w+=(.*)", (ROOT / "build/native/CMakeCache.txt").read_text())[1]
    scratch = site.parents[1] / "scratch"
    scratch.mkdir()
    environment = os.environ | {
        "TMPDIR": scratch,
        "CCACHE_BASEDIR": scratch,
        "CCACHE_NOHASHDIR": "1",
        "CXX": CONDA / "bin/g++",
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CMAKE_PREFIX_PATH": CONDA,
    }
    settings = ["-Cbuild-dir=build/wheel", f"-Ccmake.build-type={build_type}", "-Ccmake.define.OVB_WERROR=ON"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    run(sys.executable, "-m", "pip", "install", *offline, *settings, "--target", site, source, env=environment)


def assert_works(site, openvino):
    environment = {"PYTHONPATH": f"{site}{os.pathsep}{openvino.parent}"}

    def python(*arguments):
        return json.loads(run(sys.executable, "-c", *arguments, env=environment, cwd=site.parent))

    result = python(COMPILE)
    folders = {path.name.partition(".")[0]: path.parent for path in libraries_in(result["maps"])}
    assert folders["libovbridge_native"] == site / "ovbridge/lib"
    assert folders["libopenvino_c"] == folders["libopenvino_intel_cpu_plugin"] == openvino / "libs"
    assert python(LOAD, json.dumps(result["x"])) == pytest.approx(result["eager"], abs=1e-5)
    assert "MatMul" in run(site / "bin/ovbridge", "inspect", "model.xml", env=environment, cwd=site.parent)


def test_the_wheel_compiles_and_runs_a_model(site, openvino):
    install(site, only("ovbridge-*-py3-none-*.whl"))
    assert_works(site, openvino)


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_an_install_from_git_compiles_and_runs_a_model(site, openvino):
    install(site, f"git+{ROOT.as_uri()}")
    assert_works(site, openvino)


@pytest.mark.slow
def test_an_install_from_the_sdist_compiles_and_runs_a_model(site, openvino):
    install(site, only("ovbridge-*[0-9].[0-9].tar.gz"))
    assert_works(site, openvino)


def test_the_sdist_has_sources_alone():
    with tarfile.open(only("ovbridge-*[0-9].[0-9].tar.gz")) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"native/CMakeLists.txt", "bindings/generate.py", "python/ovbridge/__init__.py", "LICENSE"} <= names
    assert [name for name in names if re.search(r"\.so|\.dll|_abi\.py$|^\.conda|^build/", name)] == []


def test_the_wheel_needs_no_framework(tmp_path):
    with zipfile.ZipFile(only("*.whl")) as wheel:
        (name,) = (name for name in wheel.namelist() if name.endswith("/METADATA"))
        metadata = email.message_from_bytes(wheel.read(name))
        needed = run("patchelf", "--print-needed", wheel.extract("ovbridge/lib/libovbridge_native.so", tmp_path))
    required = {re.match(r"\w+", line)[0] for line in metadata.get_all("Requires-Dist") if "extra" not in line}
    assert {"openvino", "cffi"} <= required and not required & {"torch", "tensorflow", "pythonnet"}
    assert {"torch", "tensorflow", "dotnet"} <= set(metadata.get_all("Provides-Extra"))
    assert not re.search("python|torch|c10|openvino", needed)

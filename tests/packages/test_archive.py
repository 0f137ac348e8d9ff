"""The archive for devices: the runner and the C library, with nothing else installed."""

import shutil
import subprocess
import tarfile

import numpy as np
import pytest
import torch
from packages import CONDA, ROOT, needs_dist, only, run

import ovbridge

pytestmark = needs_dist

X = np.float32([[1, -2, 3, -4]])


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("device") / "new user é"
    with tarfile.open(only("ovbridge-*-linux-*.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    yield next(folder.iterdir())
    shutil.rmtree(folder)


@pytest.fixture
def eager(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh()).eval()
    ovbridge.export(model, (torch.randn(1, 4),), tmp_path / "model.xml")
    return model(torch.from_numpy(X))[0].tolist()


def test_the_runner_needs_only_the_archive(prefix, eager, tmp_path):
    np.save(tmp_path / "x.npy", X)
    command = [prefix / "bin/ovbridge-run", "model.xml", "x.npy", "--output", "0", "y.npy"]
    done = subprocess.run(command, env={"LD_DEBUG": "libs"}, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert np.load(tmp_path / "y.npy")[0] == pytest.approx(eager, abs=1e-5)
    loaded = [line.partition("calling init: ")[2] for line in done.stderr.splitlines() if "calling init: " in line]
    assert any(path.startswith(str(prefix)) and "cpu_plugin" in path for path in loaded)
    assert [path for path in loaded if not path.startswith((str(prefix), "/lib", "/usr/lib"))] == []


def test_the_c_sample_builds_against_the_cmake_package(prefix, eager, tmp_path):
    cmake, environment = CONDA / "bin/cmake", {"PATH": str(CONDA / "bin"), "CFLAGS": "-Wall -Wextra -Wpedantic -Werror"}
    source = shutil.copytree(ROOT / "samples/c", tmp_path / "c")
    run(cmake, "-G", "Ninja", source, f"-DCMAKE_PREFIX_PATH={prefix}", env=environment, cwd=tmp_path)
    run(cmake, "--build", tmp_path, env=environment)
    scores = run(tmp_path / "classify", "model.xml", *map(str, X[0]), env={}, cwd=tmp_path)
    assert list(map(float, scores.split())) == pytest.approx(eager, abs=1e-5)


def test_each_part_brings_its_licence(prefix):
    for name in ("ovbridge", "libopenvino", "tbb", "libstdc++", "pugixml", "nlohmann_json", "xxhash", "cli11"):
        assert any("opyright" in path.read_text() for path in (prefix / "share/licenses" / name).iterdir()), name

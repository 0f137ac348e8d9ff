"""The samples, run as their comments say. tests/packages builds the C one."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import ovbridge

ROOT = Path(__file__).parents[2]
DOTNET = Path(sys.prefix, "lib/dotnet/dotnet")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def assembly(sample, name):
    return ROOT / "samples" / sample / f"bin/Release/net10.0/{name}.dll"


def frame_of(label, height, width):
    y, x = np.abs(np.mgrid[:height, :width] - np.reshape([0.45 * height, 0.6 * width], (2, 1, 1))) / (0.3 * height)
    inside = {"disc": True, "ring": np.hypot(x, y) > 0.6, "cross": np.minimum(x, y) < 0.25}[label]
    return np.where((inside & (np.hypot(x, y) < 1))[..., None], [220, 180, 200], [30, 50, 40]).astype(np.uint8)


def test_a_camera_model_from_csharp_is_one_file_for_the_runner(tmp_path):
    model = tmp_path / "caméra 1.blob"
    run(DOTNET, assembly("camera", "Camera"), model)
    assert list(tmp_path.iterdir()) == [model]
    for label, size in {"disc": (480, 640), "ring": (120, 160), "cross": (720, 960)}.items():
        np.save(tmp_path / "frame.npy", frame_of(label, *size))
        runner = ROOT / "build/native/run/ovbridge-run"
        assert (
            f"classes: int64[2] = {label}, "
            in run(runner, model, "frame.npy", "--labels", "classes", cwd=tmp_path).stdout
        )


def test_weights_from_python_run_in_csharp(tmp_path, monkeypatch):
    monkeypatch.setenv("DOTNET_ROOT", str(DOTNET.parent))
    port, weights = assembly("port", "Port"), tmp_path / "weights.dat"
    assert "They agree" in run(sys.executable, ROOT / "samples/port/train.py", port, weights).stdout
    digits = load_digits()
    done = run(DOTNET, port, weights, input="\n".join(",".join(map(str, row)) for row in digits.data[:50].astype(int)))
    assert list(map(int, done.stdout.split())) == digits.target[:50].tolist()
    assert "OpenVINO served 48 calls" in done.stderr


@pytest.mark.parametrize("library", ["torchvision", "timm", "transformers"])
def test_a_librarys_model_exports(library, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["libraries.py", library, str(tmp_path / "model.xml")])
    runpy.run_path(str(ROOT / "samples/python/libraries.py"), run_name="__main__")  # It exits if the results differ.
    assert ovbridge.load(tmp_path / "model.xml").inputs[0].shape[0] == -1


@pytest.mark.slow
def test_each_language_runs_the_others_digits(tmp_path):
    data = Path(sys.modules["sklearn.datasets"].__file__).parent / "data/digits.csv.gz"

    def csharp(command, model):
        return run(DOTNET, assembly("csharp", "Digits"), command, data, model).stdout

    def python(command, model):
        return run(sys.executable, ROOT / "samples/python/digits.py", command, model).stdout

    for trainer, user in ((csharp, python), (python, csharp)):
        model = tmp_path / f"{trainer.__name__}.xml"
        trainer("train", model)
        assert float(user("run", model).partition("accuracy")[2].partition("%")[0]) > 90

"""ovbridge-run, as a user at a shell meets it."""

import re
import subprocess
from pathlib import Path

import ir_files
import numpy as np
import pytest
import torch

import ovbridge

RUNNER = Path(__file__).parents[2] / "build/native/run/ovbridge-run"
TYPES = {
    "bool": "boolean",
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
    **{f"{kind}{bits}": f"{kind[0]}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}


def run(*arguments, status=0):
    done = subprocess.run([RUNNER, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def refusal(*arguments):
    return run(*arguments, status=1).stderr


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "mes modèles = 模型"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


def transposing(folder, element_type):
    ir = ir_files.Ir()
    x = ir.layer("Parameter", name="x", shape="?,3", element_type=element_type)
    return ir.save(folder, ir.layer("Transpose", x, ir.constant(np.int64([1, 0])), name="y"))


@pytest.fixture
def pair(folder):
    np.save("a.npy", np.float32([5, 7]))
    np.save("b.npy", np.float32([1, 2]))
    return ir_files.sum_and_difference(folder, [2])


@pytest.mark.parametrize("dtype", TYPES)
def test_every_dtype_goes_in_and_comes_out(folder, dtype):
    x = np.array([[0, 1, 2], [3, 0, 100]]).astype(dtype)
    np.save("x.npy", x)
    printed = run(transposing(folder, TYPES[dtype]), folder / "x.npy", "-o", "y", folder / "é y.npy").stdout
    np.testing.assert_array_equal(np.load("é y.npy"), x.T, strict=True)
    assert printed == f"y: {dtype}[3, 2] = {', '.join(str(int(value)) for value in x.T.flat)}\n"


def test_bfloat16_is_two_raw_bytes(folder):
    x = torch.tensor([[1.5, -2, 0.25]], dtype=torch.bfloat16).view(torch.int16).numpy().view("V2")
    np.save("x.npy", x)
    assert run(transposing(folder, "bf16"), "x.npy", "-o", 0, "y.npy").stdout.endswith("= 1.5, -2, 0.25\n")
    assert np.load("y.npy").tobytes() == x.tobytes()


@pytest.mark.parametrize(("dtype", "order", "version"), [(">f4", "C", 1), ("<f4", "F", 2), (">f4", "F", 3)])
def test_any_byte_order_layout_and_version(folder, dtype, order, version):
    x = np.arange(12).reshape(4, 3).astype(dtype, order=order)
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, x, version=(version, 0))
    assert run(transposing(folder, "f32"), "x.npy", "-o", "y", "y.npy").stdout.endswith(", ...\n")
    np.testing.assert_array_equal(np.load("y.npy"), x.T)


@pytest.mark.parametrize(("declared", "shape"), [([], ()), (["?"], (0,)), (["?"], (1,))])
def test_scalars_and_empty_arrays(folder, declared, shape):
    x = np.full(shape, 3, np.float32)
    np.save("x.npy", x)
    run(ir_files.doubling(folder, declared), "x.npy", "-o", "y", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), x + x, strict=True)


@pytest.mark.parametrize("inputs", ["a.npy b.npy", "-i b b.npy -i a a.npy", "--input 0 a.npy b.npy"])
def test_ports_go_by_name_or_position(pair, inputs):
    run(pair, *inputs.split(), "-o", "difference", "d.npy", "-o", 0, "s.npy")
    assert (np.load("s.npy").tolist(), np.load("d.npy").tolist()) == ([6, 9], [4, 5])


def test_repeated_runs_are_timed(pair):
    timings = run(pair, "a.npy", "b.npy", "--warmup", 2, "--repeat", 30, "--threads", 1).stderr
    figures = re.search(r"load: .*\n30 runs: min (.*) ms, median (.*) ms, p99 (.*) ms, max (.*) ms", timings).groups()
    assert list(figures) == sorted(figures, key=float)


@pytest.mark.parametrize("suffix", [".xml", ".blob"])
def test_an_exported_model_brings_its_labels(suffix):
    def best(scores):
        return {"best": scores.topk(2).indices}

    labels = "cat\r\ndog\r\nélan\r\n"
    ovbridge.export(best, (torch.randn(3),), f"m{suffix}", metadata={"labels": labels})
    np.save("x.npy", np.float32([1, 0, 2]))
    listing = "input    scores: float32[3]\noutput   best: int64[2]\nmetadata labels: 17 bytes\n"
    assert run(f"m{suffix}").stdout == listing
    assert run(f"m{suffix}", "x.npy", "--labels", "best").stdout == "best: int64[2] = élan, cat\n"
    assert run(f"m{suffix}", "--metadata", "labels").stdout.splitlines() == labels.splitlines()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.npy", "Expected a file for the input `b` (float32[2])"),
        ("a.npy b.npy a.npy", "each of 2 inputs, but found 3 files"),
        ("-i a a.npy -i 0 b.npy", "but found two"),
        ("-i c a.npy", "of an input (a, b), but found `c`"),
        ("a.npy c.npy", "Expected a .npy file at c.npy"),
        ("a.npy .", "Expected a .npy file at ."),
        ("a.npy b.npy -o 2 y.npy", "of an output (sum, difference), but found `2`"),
        ("a.npy b.npy -o 0 y.npy -o 1 ./y.npy", "./y.npy twice"),
        ("a.npy b.npy -o 0 y.npy -o 1 none/y.npy", "its folder does not exist"),
        ("a.npy b.npy -o 0 . --overwrite", "it is a folder"),
        ("a.npy b.npy --labels sum", "metadata (it has none), but found `labels`"),
        ("a.npy b.npy --device NONE", "Expected the device NONE"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(folder, pair, arguments, message):
    before = set(folder.iterdir())
    assert message in refusal(pair, *arguments.split())
    assert set(folder.iterdir()) == before


@pytest.mark.parametrize("arguments", ["", "m.xml --repeat 0", "m.xml --warmup x", "m.xml -o y.npy", "m.xml --fast"])
def test_wrong_usage_has_its_own_status(arguments):
    assert "--help" in run(*arguments.split(), status=2).stderr


def test_a_file_is_replaced_only_on_request(pair):
    assert "--overwrite" in refusal(pair, "a.npy", "b.npy", "-o", "sum", "a.npy")
    assert np.load("a.npy").tolist() == [5, 7]
    run(pair, "a.npy", "b.npy", "-o", "sum", "a.npy", "--overwrite")
    assert np.load("a.npy").tolist() == [6, 9]


def npy(shape="(2,)", descr="'<f4'", data=bytes(8), version=b"\1\0"):
    header = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}\n".encode()
    return b"\x93NUMPY" + version + len(header).to_bytes(2, "little") + header + data


BAD_FILES = {
    "empty": (b"", "found the end of the file"),
    "cut header": (npy()[:30], "found the end of the file"),
    "cut data": (npy()[:-1], "Expected 8 bytes of data for float32[2], but found 7"),
    "extra data": (npy() + b"x", "but found 9"),
    "npz": (b"PK\3\4" + bytes(40), "another kind of file"),
    "later version": (npy(version=b"\4\0"), "found version 4"),
    "long header": (npy(shape="(" + "1," * 9000 + ")"), "a header of at most 4096 bytes"),
    "many dimensions": (npy(shape="(" + "1," * 1900 + ")"), "at most 12 dimensions"),
    "huge": (npy(shape=f"({2**40}, {2**40})"), "at most 8 GiB"),
    "larger than its file": (npy(shape=f"({2**30},)"), "but found 8"),
    "negative size": (npy(shape="(-2,)"), "a tuple of sizes"),
    "pickled": (npy(descr="'|O'"), "found the dtype O"),
    "structured": (npy(descr="[('a', '<f4')]"), "a plain dtype"),
    "other dtype": (npy(descr="'<i4'"), "`b` to be float32[2], but found int32[2]"),
    "other shape": (npy(shape="(1, 2)"), "`b` to be float32[2], but found float32[1, 2]"),
}


@pytest.mark.parametrize(("content", "message"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_array_is_an_error(pair, content, message):
    Path("b.npy").write_bytes(content)
    assert message in refusal(pair, "a.npy", "b.npy")


def test_a_bad_model_is_an_error(pair):
    assert "a.npy" in refusal("a.npy")
    pair.write_bytes(pair.read_bytes()[:200])
    assert str(pair) in refusal(pair, "a.npy", "b.npy")

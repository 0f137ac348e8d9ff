"""TorchSharp modules in a Python process."""

import gc
import math
import shutil
from pathlib import Path

import pytest
import torch
import torchvision
from processes import run_python
from support import assert_agrees, assert_differ, randomise, replay, warm_up
from torch import nn

import ovbridge
from ovbridge import dotnet

ASSEMBLY = Path(__file__).parent / "bin/Release/net10.0/Ports.dll"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), nn.LayerNorm(8), nn.Dropout())
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        return self.head(x + self.body(x))


@pytest.fixture
def twin():
    torch.manual_seed(0)
    return randomise(Block())


def port_of(twin, mistake=""):
    port = dotnet.load(ASSEMBLY, "Ports.Block", 8, mistake=mistake).eval()
    port.load_state_dict(twin.state_dict())
    return port


def test_a_call_gives_the_twins_results_and_gradients(twin):
    port, x = port_of(twin), torch.randn(2, 8)
    assert_agrees(port(x), twin(x))
    for model in (port, twin):
        model(x).square().sum().backward()
    gradients = [{name: each.grad for name, each in sorted(model.named_parameters())} for model in (port, twin)]
    assert_agrees(*gradients)


def test_tensors_are_shared_and_structures_are_converted():
    a, b = torch.zeros(2, 3).t(), torch.ones(2)
    parts = dotnet.load(ASSEMBLY, "Ports.Structured")([b, b, b], (a, b), 0.5)
    assert parts.Named["first"] is a and a.eq(1).all()
    assert parts.Pair[0] is b and parts.Pair[1] == 3
    assert parts.Sum.tolist() == [1.5, 1.5]


def test_a_call_keeps_no_handle(twin):
    port, x = port_of(twin), torch.randn(2, 8)
    with torch.no_grad():
        y = port(x)
    gc.collect()
    assert (x._use_count(), y._use_count()) == (1, 1)


@torch.no_grad()
def test_a_compiled_module_replays_and_notices_new_weights(twin):
    port, x = port_of(twin), torch.randn(2, 8)
    fast = warm_up(dotnet.compile(port, fallback=False), torch.randn(2, 8))
    with ovbridge.report() as report:
        before = replay(fast, x)
    assert_agrees(before, twin(x))
    assert report.replays == 1 and "aten::native_layer_norm" in fast.report().ran_on_openvino
    twin.head.weight.mul_(2)
    port.load_state_dict(twin.state_dict())
    assert_differ(before, twin(x))
    assert_agrees(fast(x), twin(x))


@torch.no_grad()
def test_a_module_made_with_pythonnet_takes_several_arguments(twin):
    port_of(twin)
    from TorchSharp import torch as sharp

    lstm, x = dotnet.Module(sharp.nn.LSTM(4, 5)).eval(), torch.randn(3, 1, 4)
    fast = warm_up(dotnet.compile(lstm, fallback=False), torch.randn(3, 1, 4), None)
    assert_agrees(replay(fast, x, None), lstm(x))


def test_an_exported_module_runs_at_other_sizes(twin, tmp_path):
    path, x = tmp_path / "é port.xml", torch.randn(5, 8)
    dotnet.export(port_of(twin), (torch.randn(2, 8),), path, dynamic={0: {0: (1, 8)}})
    assert_agrees(ovbridge.load(path)(x), twin(x).detach())


def test_errors_of_the_bridge_are_ovbridges(twin, tmp_path):
    with pytest.raises(ovbridge.Error, match="Unknown option"):
        dotnet.compile(port_of(twin), speed=11)
    with pytest.raises(ovbridge.UnsupportedOpError, match="calls"):
        dotnet.export(dotnet.load(ASSEMBLY, "Ports.Counter").eval(), (torch.ones(1),), tmp_path / "m.xml")
    with pytest.raises(ovbridge.InvalidArgumentError, match="Expected 1 argument"):
        dotnet.compile(port_of(twin))(torch.ones(8), 2)


@torch.no_grad()
@pytest.mark.filterwarnings("ignore:Part of this model")
@pytest.mark.parametrize("inner", [lambda counter: counter, dotnet.compile], ids=["eager", "compiled"])
def test_pythons_tracer_never_replays_csharp(inner):
    counter = inner(dotnet.load(ASSEMBLY, "Ports.Counter").eval())
    fast = ovbridge.compile(lambda x: counter(x) + 1, placement="openvino")
    assert [fast(torch.ones(1)).item() for _ in range(6)] == [2, 3, 4, 5, 6, 7]
    assert "ovbridge.dotnet.compile" in fast.report().fell_back[0].remedy


@pytest.mark.parametrize("training", [False, True])
def test_a_faithful_port_agrees_at_every_layer(twin, training):
    comparison = dotnet.compare(port_of(twin).train(training), twin.train(training), (torch.randn(2, 8),))
    assert comparison and "They agree" in str(comparison)
    assert [layer.path for layer in comparison.layers] == ["body.0", "body.1", "body.2", "body.3", "body", "head", ""]
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in twin.modules())


@pytest.mark.parametrize(
    ("mistake", "path", "cause"),
    [
        ("eps", "body.2", "LayerNorm give other results for the same input and weights"),
        ("residual", "head", "its input differs"),
        ("shape", "", "returns float32[6] in C# and float32[2, 3] in Python"),
        ("weights", "head", "`bias` differs"),
        ("nan", "head", "`bias` differs"),
        ("mode", "body.3", "training mode only in C#"),
    ],
)
def test_a_mistake_is_found_where_it_was_made(twin, mistake, path, cause):
    port = port_of(twin, mistake).train(mistake == "mode")
    port.state_dict()["head.bias"].add_({"weights": 1, "nan": math.nan}.get(mistake, 0))
    comparison = dotnet.compare(port, twin, (torch.randn(2, 8),))
    assert not comparison
    assert comparison.first.path == path and cause in comparison.cause, comparison


def test_layers_with_tuples_and_layers_on_one_side():
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.extra = nn.LSTM(4, 5), nn.Identity()

        def forward(self, x):
            return self.extra(self.lstm(x)[0])

    twin = nn.Sequential()
    twin.reader = Reader()
    port = dotnet.load(ASSEMBLY, "Ports.Factories.Recurrent")
    port.load_state_dict(twin.state_dict())
    comparison = dotnet.compare(port, twin, (torch.randn(3, 2, 4),))
    assert comparison, comparison
    assert (comparison.layers[0].path, comparison.only_in_python) == ("reader.lstm", ["reader.extra"])


def test_torchvisions_resnet_agrees_in_both_languages():
    twin = randomise(torchvision.models.resnet18(num_classes=5))
    port = dotnet.load(ASSEMBLY.with_name("TorchVision.dll"), "TorchSharp.torchvision.models.resnet18", 5).eval()
    port.load_state_dict(twin.state_dict())
    comparison = dotnet.compare(port, twin, (torch.randn(1, 3, 32, 32),))
    assert comparison and len(comparison.layers) > 50, comparison


def test_other_weights_are_listed_and_none_is_copied(twin):
    port = port_of(twin)
    state = {**Block().state_dict(), "head.bias": torch.zeros(4), "tail": torch.zeros(1)}
    del state["body.0.bias"]
    with pytest.raises(ovbridge.InvalidArgumentError, match=r"body.0.bias is only in C#\s+head.bias is \[3\].*\s+tail"):
        port.load_state_dict(state)
    assert port.state_dict()["head.weight"].equal(twin.head.weight)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("Ports.Blok", (), "found no `Ports.Blok`"),
        ("Block", (), "with its namespace"),
        ("Ports.Block", ("wide",), "Cannot call Ports.Block"),
        ("Ports.Block", (), "Cannot call Ports.Block"),
        ("Ports.Factories.NoModule", (), "Expected a TorchSharp module, but found str"),
    ],
)
def test_a_wrong_name_or_argument_is_an_error(name, args, message):
    with pytest.raises(ovbridge.InvalidArgumentError, match=message):
        dotnet.load(ASSEMBLY, name, *args)


@pytest.mark.parametrize("content", [None, b"", b"text", slice(300)], ids=str)
def test_a_missing_or_foreign_file_is_an_error(tmp_path, content):
    if content is not None:
        (tmp_path / "a.dll").write_bytes(ASSEMBLY.read_bytes()[content] if isinstance(content, slice) else content)
    with pytest.raises(ovbridge.FileError, match=r"Expected a \.NET assembly"):
        dotnet.load(tmp_path / "a.dll", "A.B")


@pytest.mark.slow
def test_a_published_folder_uses_pythons_libraries(tmp_path):
    alone, published = tmp_path / "alone", tmp_path / "publié ici"
    for folder in (alone, published):
        folder.mkdir()
        shutil.copy(ASSEMBLY, folder)
    for file in ASSEMBLY.parent.glob("*"):
        if file.is_file():
            shutil.copy(file, published)
    for file in ASSEMBLY.parent.glob("runtimes/linux-x64/native/*"):
        (published / file.name).symlink_to(file)
    script = """
        import sys, torch, ovbridge
        from ovbridge import dotnet
        try:
            dotnet.load(sys.argv[1], "Ports.Block", 8)
        except ovbridge.FileError as error:
            print(error)
        fast = dotnet.compile(dotnet.load(sys.argv[2], "Ports.Block", 8).eval(), fallback=False)
        with torch.no_grad():
            for x in torch.randn(3, 1, 8):
                fast(x)
        assert fast.report().replays == 1
        for name in ("libtorch_cpu.so", "libovbridge_native.so"):
            assert len({line.split(maxsplit=5)[5] for line in open("/proc/self/maps") if name in line}) == 1, name
    """
    assert "EnableDynamicLoading" in run_python(script, alone / "Ports.dll", published / "Ports.dll")

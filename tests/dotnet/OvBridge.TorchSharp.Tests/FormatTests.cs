using System.Diagnostics;
using System.Runtime.InteropServices;
using Microsoft.ML.OnnxRuntime;

namespace OvBridge.Tests;

/// <summary>Each format, in the runtime that it is for.</summary>
public sealed class FormatTests : TorchTest, IDisposable
{
    private static readonly Options AnyBatch = new() { Dynamic = [new(0, 0, 1, 8)] };

    private readonly DirectoryInfo _folder = Directory.CreateTempSubdirectory("größe 尺寸 ");

    void IDisposable.Dispose()
    {
        _folder.Delete(recursive: true);
        Dispose();
    }

    [Fact]
    public void ResNetRunsInOnnxRuntime()
    {
        var model = ResNet();
        var labels = new Dictionary<string, string> { ["labels"] = "cat\ndög" };
        model.Export(In("model.onnx"), Images(2), AnyBatch with { Metadata = labels });

        Tensor x = Images(3);
        using var session = new InferenceSession(In("model.onnx"));
        using var input = OrtValue.CreateTensorValueFromMemory(x.data<float>().ToArray(), x.shape);
        using var options = new RunOptions();
        using var results = session.Run(options, session.InputNames, [input], session.OutputNames);
        Tensor expected = model.call(x);
        Agree(expected, tensor(results[0].GetTensorDataAsSpan<float>().ToArray(), [3, 10]));
        Assert.True(Largest(expected[0] - expected[1]) > 0.01 * Largest(expected));
        Assert.Equal(labels["labels"], session.ModelMetadata.CustomMetadataMap["labels"]);
    }

    [Fact]
    public void ResNetRunsInPythonAsTorchScript()
    {
        var model = ResNet();
        var labels = new Dictionary<string, string> { ["labels"] = "cat" };
        model.Export(In("model.pt"), Images(2), AnyBatch with { Metadata = labels });
        Tensor x = Images(3);
        File.WriteAllBytes(In("x"), x.bytes);

        string printed = RunPython("""
            import json, numpy, torch
            files = {"metadata.json": ""}
            model = torch.jit.load("model.pt", _extra_files=files)
            model(torch.from_numpy(numpy.fromfile("x", "f")).view(3, 3, 32, 32)).detach().numpy().tofile("y")
            print(json.loads(files["metadata.json"])["labels"], *sorted(model.state_dict()), end="")
            """);
        float[] y = MemoryMarshal.Cast<byte, float>(File.ReadAllBytes(In("y"))).ToArray();
        Agree(model.call(x), tensor(y, [3, 10]));
        Assert.Equal(["cat", .. model.state_dict().Keys.Order(StringComparer.Ordinal)], printed.Split(' '));
    }

    [Fact]
    public void TorchScriptHoldsWhatOpenVinoCannotRun()
    {
        var layer = Linear(3, 3);
        using var fast = layer.Compile();
        Tensor shift = randn(3);
        (Tensor, Tensor) Function(Tensor from, Tensor b) =>
            (linalg.inv(fast.call(from) + shift).to(float64), b.mul_(T(1, 2, 3)));
        Bridge.Export<Tensor, Tensor, (Tensor, Tensor)>(Function, In("model.pt"), randn(3, 3), randn(3));

        using var loaded = jit.load(In("model.pt"));
        (Tensor a, Tensor b) = (randn(3, 3), randn(3));
        Agree(Function(a, b.clone()), loaded.call(a, b));
    }

    [Fact]
    public void TorchScriptRefusesSizesThatItFroze()
    {
        Func<Tensor, Tensor> scale = x => x / x.shape[0];
        var error = Assert.Throws<UnsupportedOpException>(() => Bridge.Export(scale, In("model.pt"), randn(2), AnyBatch));
        Assert.Contains("reads a size", error.Message);
        Assert.Empty(_folder.EnumerateFileSystemInfos());

        Bridge.Export(scale, In("model.pt"), randn(2));
        using var loaded = jit.load<Tensor, Tensor>(In("model.pt"));
        Agree(T(2, 3), loaded.call(T(4, 6)));
        Assert.Contains("`x` to have a size of 2", Assert.ThrowsAny<Exception>(() => loaded.call(randn(3))).Message);
    }

    [Theory]
    [InlineData("model.xml")]
    [InlineData("model.onnx")]
    [InlineData("model.blob")]
    [InlineData("model.pt")]
    public void EveryFormatKeepsTheRules(string name)
    {
        string Refusal(Action export) => Assert.ThrowsAny<OvBridgeException>(export).Message;
        var training = Sequential(("drop", Dropout(0.5)), ("norm", BatchNorm1d(4)));
        string message = Refusal(() => training.Export(In(name), randn(3, 4)));
        Assert.All(["module drop", "module norm", "eval()"], part => Assert.Contains(part, message));
        message = Refusal(() => Bridge.Export(x => x.sum().gt(0).item<bool>() ? x * 2 : -x, In(name), randn(3)));
        Assert.Contains("reads a value", message);
        Assert.Empty(_folder.EnumerateFileSystemInfos());

        // This layer asks whether its input equals itself.
        var layer = TransformerEncoderLayer(8, 2, 16);
        layer.eval();
        using (enable_grad())
        {
            layer.Export(In(name), randn(5, 2, 8));
        }

        byte[] first = File.ReadAllBytes(In(name));
        Assert.Contains("the file exists", Refusal(() => Mlp().Export(In(name), randn(1, 8))));
        Assert.Equal(first, File.ReadAllBytes(In(name)));
        Mlp().Export(In(name), randn(1, 8), new Options { Overwrite = true });
        Assert.NotEqual(first, File.ReadAllBytes(In(name)));
    }

    [Theory]
    [InlineData("model.xml")]
    [InlineData("model.blob")]
    public void LoadReadsMetadataAndF16Weights(string name)
    {
        var layer = Linear(64, 64, hasBias: false);
        var labels = new Dictionary<string, string> { ["Class Labels"] = "cat\ndög" };
        layer.Export(In(name), randn(1, 64), new Options { Metadata = labels, F16Weights = true });
        using var loaded = OvModel.Load(In(name));
        float[] column = new float[64];
        loaded.Run<float, float>([1, .. new float[63]], column);
        Assert.Equal(layer.weight.select(1, 0).half().@float().data<float>(), column);
        Assert.Equal(labels, loaded.Metadata);
    }

    private static Tensor Images(long count) => randn(count, 3, 32, 32) + randn(count, 3, 1, 1);

    private static Module<Tensor, Tensor> ResNet()
    {
        var model = torchvision.models.resnet18(num_classes: 10);
        model.call(Images(8)); // Moves the statistics of batch norm off zero and one.
        model.eval();
        return model;
    }

    private string In(string name) => Path.Combine(_folder.FullName, name);

    // The environment's own, which stands beside its .NET.
    private string RunPython(string code)
    {
        string python = Path.Combine(Path.GetDirectoryName(Environment.ProcessPath), "..", "..", "bin", "python");
        using var process = Process.Start(new ProcessStartInfo(python, ["-c", code])
        {
            WorkingDirectory = _folder.FullName,
            RedirectStandardOutput = true,
        });
        string printed = process.StandardOutput.ReadToEnd();
        process.WaitForExit();
        Assert.Equal(0, process.ExitCode);
        return printed;
    }
}

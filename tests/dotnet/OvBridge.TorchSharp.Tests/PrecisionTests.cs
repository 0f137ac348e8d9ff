namespace OvBridge.Tests;

public sealed class PrecisionTests : TorchTest
{
    private static readonly Options Int8 = Strict with { Precision = "int8" };

    [Fact]
    public void Int8IsCalibratedFromADataLoader()
    {
        var model = Sequential(Conv2d(3, 16, 3), ReLU(), Conv2d(16, 16, 3), ReLU(), Flatten(), Linear(256, 16));
        model.eval();
        using var images = torch.utils.data.TensorDataset(randn(64, 3, 8, 8), arange(64));
        using var loader = torch.utils.data.DataLoader(images, 16);
        using var fast = model.Compile(Int8 with { Calibration = loader });

        AssertApproximates(model, fast, () => randn(4, 3, 8, 8));
        Assert.Equal(("int8", 1), (fast.Report().Precision, fast.Report().Replays));
        Assert.Contains("16 held-out inputs", fast.Report().Notes[0], StringComparison.Ordinal);
    }

    [Fact]
    public void AMetricFindsTheSensitiveLayer()
    {
        var (first, second) = (Linear(64, 64, hasBias: false), Linear(64, 64));
        first.weight[1] = first.weight[0];
        second.weight.select(1, 0).fill_(100);
        second.weight.select(1, 1).fill_(-100);
        var model = Sequential(("first", first), ("second", second), ("third", Linear(64, 64)));
        model.eval();
        Dictionary<string, Tensor>[] data =
            [.. Noise(16, 64).Select(x => new Dictionary<string, Tensor> { ["label"] = model.call(x), ["data"] = x })];
        using var fast = model.Compile(Int8 with
        {
            Calibration = data,
            Metric = (Tensor actual, Tensor _, Tensor labels) => Error(actual, labels),
        });

        AssertApproximates(model, fast, () => randn(16, 64));
        Assert.Equal(["second"], fast.Report().KeptInFloat);
        Assert.InRange(fast.Report().Error, 1e-4, 0.05);
    }

    [Fact]
    public void CalibrationLeavesTheModelAndTheGeneratorAlone()
    {
        (Tensor, Tensor, Tensor) OneCall(bool compiled)
        {
            manual_seed(1);
            var norm = BatchNorm1d(64);
            var model = Sequential(norm, Dropout(), Linear(64, 8));
            IEnumerable<Tensor> data = Enumerable.Range(0, 8).Select(_ => randn(4, 64));
            using var fast = model.Compile(Lenient with { Precision = "int8", Calibration = data });
            return ((compiled ? fast : (Module<Tensor, Tensor>)model).call(randn(4, 64)), norm.running_mean!, rand(1));
        }

        Agree(OneCall(compiled: false), OneCall(compiled: true));
    }

    [Fact]
    public void WeightsAloneNeedNoData()
    {
        var model = Linear(128, 64);
        using var fast = model.Compile(Strict with { Precision = "int4-weights", MaxError = double.PositiveInfinity });

        AssertApproximates(model, fast, () => randn(4, 128), maxError: 0.15);
        Assert.Equal("int4-weights", fast.Report().Precision);
    }

    [Fact]
    public void AnExportIsCalibrated()
    {
        DirectoryInfo folder = Directory.CreateTempSubdirectory();
        try
        {
            var model = Linear(64, 64);
            string path = Path.Combine(folder.FullName, "m.xml");
            Tensor x = randn(4, 64);
            model.Export(path, randn(4, 64), Int8 with { Calibration = Noise(4, 64).Select(each => (each, 0)) });
            using var loaded = OvModel.Load(path);
            float[] y = new float[256];
            loaded.Run<float, float>(x.data<float>().ToArray(), y);

            Assert.InRange(Error(tensor(y).view(4, 64), model.call(x)), 1e-4, 0.05);
        }
        finally
        {
            folder.Delete(recursive: true);
        }
    }

    [Fact]
    public void BadDataIsRefused()
    {
        void Refused(System.Collections.IEnumerable data, string cause)
        {
            using var fast = Linear(64, 8).Compile(Int8 with { Calibration = data });
            string message = Assert.Throws<OvBridgeException>(() => fast.call(randn(4, 64))).Message;
            Assert.Contains(cause, message, StringComparison.Ordinal);
        }

        Refused(Array.Empty<Tensor>(), "empty");
        Refused(new[] { zeros(4, 64) }, "constant");
        Refused(new[] { randn(4, 64) / 0 }, "infinity");
        Refused(new List<string> { "text" }, "String");
        Refused(Noise(4, 63), "[4, 63]");
    }

    private static Tensor[] Noise(params long[] shape) => [.. Enumerable.Range(0, 16).Select(_ => randn(shape))];

    private static float Error(Tensor actual, Tensor expected) =>
        ((actual - expected).norm() / expected.norm()).item<float>();

    // The third call is a replay: close to eager, yet too far from it to have been computed in float32.
    private static void AssertApproximates(
        Module<Tensor, Tensor> model, Module<Tensor, Tensor> fast, Func<Tensor> sample, double maxError = 0.05)
    {
        fast.call(sample());
        fast.call(sample());
        Tensor x = sample();
        Assert.InRange(Error(fast.call(x), model.call(x)), 1e-4, maxError);
    }
}

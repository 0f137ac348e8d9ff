namespace OvBridge.Tests;

public sealed class ExportTests : TorchTest, IDisposable
{
    private readonly DirectoryInfo _folder = Directory.CreateTempSubdirectory();

    private string Path => System.IO.Path.Combine(_folder.FullName, "model.xml");

    void IDisposable.Dispose()
    {
        _folder.Delete(recursive: true);
        Dispose();
    }

    [Fact]
    public void FileAgreesWithEagerAndNamesItsLayers()
    {
        var model = new Nested();
        model.eval();
        model.Export(Path, randn(3, 8));
        Tensor x = randn(3, 8);
        Agree(model.call(x), Run(x));

        using var loaded = OvModel.Load(Path);
        Assert.Equal(("features", "output"), (loaded.Inputs.Single().Name, loaded.Outputs.Single().Name));
        string xml = File.ReadAllText(Path);
        Assert.All(["body.first", "body.relu", "body.last", "head", "unlisted.0"], path =>
            Assert.Contains($"name=\"{path}", xml));
    }

    [Fact]
    public void PortsAreNamedAfterParametersAndKeys()
    {
        Tensor x = randn(3);
        Bridge.Export(
            (Tensor left, Dictionary<string, Tensor> more) =>
                (left + more["right"], new { Product = left * more["right"] }),
            Path,
            x,
            new Dictionary<string, Tensor> { ["right"] = x });
        using var loaded = OvModel.Load(Path);
        Assert.Equal(["left", "more.right"], loaded.Inputs.Select(port => port.Name));
        Assert.Equal(["output.0", "output.1.Product"], loaded.Outputs.Select(port => port.Name));
        Agree(T(5, 7, 9), Run(T(1, 2, 3), T(4, 5, 6)));
    }

    [Fact]
    public void ModelAndExamplesAreLeftAsTheyWere()
    {
        var model = new Restless();
        (Tensor x, Tensor total) = (T(1, 2), model.Total);
        model.Export(Path, x);
        Assert.Same(total, model.Total);
        Agree((T(1, 2), T(0, 0)), (x, model.Total));
        Assert.Empty(model.Cache);
        Agree(T(6, 9), Run(T(3, 4)));
    }

    [Fact]
    public void RefusedExportLeavesNoEffectEither()
    {
        (Tensor steps, Tensor generator) = (zeros(2), random.get_rng_state());
        Assert.Throws<UnsupportedOpException>(() =>
            Bridge.Export((Tensor x) => x * rand(2).sum().item<float>() * steps.add_(1), Path, T(1, 2)));
        Agree((zeros(2), generator), (steps, random.get_rng_state()));
    }

    [Fact]
    public void CounterIsRefusedAndPutBack()
    {
        int calls = 0;
        var error = Assert.Throws<UnsupportedOpException>(() => Bridge.Export((Tensor x) => x * ++calls, Path, T(1)));
        Assert.Contains("changes calls", error.Message);
        Assert.Equal(0, calls);
        Assert.False(File.Exists(Path));
    }

    [Fact]
    public void DeclinedOpIsNamed()
    {
        var error = Assert.Throws<UnsupportedOpException>(() => Bridge.Export(x => linalg.qr(x).R, Path, randn(3, 3)));
        Assert.Contains("aten::linalg_qr", error.Message);
    }

    [Fact]
    public void DynamicFileServesOtherSizes()
    {
        var layer = TransformerEncoderLayer(8, 2, 16);
        layer.eval();
        layer.Export(Path, randn(5, 2, 8), new Options { Dynamic = [new(0, 0, 1, 64), new(0, 1, 1, 16)] });
        Tensor x = randn(9, 3, 8);
        Agree(layer.call(x), Run(x));
    }

    [Fact]
    public void PrecisionIsFloat32ByDefault()
    {
        var layer = Linear(64, 64, hasBias: false);
        layer.weight.copy_(eye(64));
        Tensor x = full(1, 64, 1 + Math.Pow(2, -12), float32);
        using var fast = layer.Compile(Strict);
        WarmUp(fast, () => fast.call(randn(1, 64)));
        layer.Export(Path, randn(1, 64));
        Assert.All([Replay(fast, () => fast.call(x)), Run(x)], y =>
            Assert.Equal(1.000244140625f, y[0, 0].item<float>()));
    }

    private Tensor Run(params Tensor[] inputs) => RunFile(Path, inputs);

    private sealed class Nested : Module<Tensor, Tensor>
    {
        private readonly Module<Tensor, Tensor> body = Mlp();
        private readonly Module<Tensor, Tensor> head = Linear(4, 6);
        private readonly List<Module<Tensor, Tensor>> unlisted = [Linear(6, 2)];

        public Nested()
            : base(nameof(Nested)) => RegisterComponents();

        public override Tensor forward(Tensor features) => unlisted[0].call(head.forward(body.call(features)).tanh());
    }

    private sealed class Restless() : Module<Tensor, Tensor>(nameof(Restless))
    {
        public Tensor Total { get; private set; } = zeros(2);

        public Dictionary<long, Tensor> Cache { get; } = [];

        public override Tensor forward(Tensor x)
        {
            Cache.TryAdd(x.shape[0], arange(x.shape[0]));
            using Tensor old = Total;
            Total = old + x.mul_(2);
            return Total + Cache[x.shape[0]];
        }
    }
}

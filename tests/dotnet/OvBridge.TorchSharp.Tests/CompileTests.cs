using System.Runtime.InteropServices;

namespace OvBridge.Tests;

public sealed class CompileTests : TorchTest
{
    [Fact]
    public void ModuleRunsOnOpenVinoAfterTwoTraces()
    {
        var model = Mlp();
        using var fast = model.Compile(Strict);
        Report report = ReplaysLikeEager(fast, model.call, () => randn(3, 8));
        Assert.Equal((2, 1), (report.Traces, report.Compiles));
        Assert.Equal(2, report.RanOnOpenVino["aten::addmm"]);
        Assert.Empty(report.FellBack);
    }

    [Fact]
    public void LambdaOfTwoTensors()
    {
        using var fast = Bridge.Compile((Tensor a, Tensor b) => a.matmul(b).relu(), Strict);
        WarmUp(fast, () => fast.call(randn(3, 4), randn(4, 5)));
        (Tensor a, Tensor b) = (randn(3, 4), randn(4, 5));
        Agree(a.matmul(b).relu(), Replay(fast, () => fast.call(a, b)));
    }

    [Fact]
    public void InferenceModeDecomposesCompositeOps()
    {
        var model = Mlp();
        using var fast = model.Compile(Strict);
        using var mode = inference_mode();
        Assert.Contains("aten::addmm", ReplaysLikeEager(fast, model.call, () => randn(3, 8)).RanOnOpenVino);
    }

    [Fact]
    public void NestedArgumentsAndResults()
    {
        static (Dictionary<string, Tensor> Named, Pair Pair, Tensor[] Array, long Rows) Function(
            (Tensor X, double Scale) scaled, List<Tensor> rest, Pair pair) =>
            (new() { ["sum"] = scaled.X * scaled.Scale + rest[0], ["same"] = rest[1] },
                new(pair.Second.sin(), null, "made"), [pair.First + 1], scaled.X.shape[0]);
        using var fast = Bridge.Compile(((Tensor, double) a, List<Tensor> b, Pair c) => Function(a, b, c), Strict);
        WarmUp(fast, () => fast.call((randn(3), 2.0), [randn(3), randn(2)], new(randn(4), randn(5), "given")));

        var (scaled, rest, pair) =
            ((randn(3), 2.0), new List<Tensor> { randn(3), randn(2) }, new Pair(randn(4), randn(5), "given"));
        var actual = Replay(fast, () => fast.call(scaled, rest, pair));
        var expected = Function(scaled, rest, pair);
        Agree((expected.Named["sum"], expected.Pair.First, expected.Array),
            (actual.Named["sum"], actual.Pair.First, actual.Array));
        Assert.Same(rest[1], actual.Named["same"]);
        Assert.Equal((true, "made", 3), (actual.Pair.Second is null, actual.Pair.Label, actual.Rows));

        actual.Named.Add("mine", rest[0]);
        Assert.Equal(["sum", "same"], Replay(fast, () => fast.call(scaled, rest, pair)).Named.Keys);
    }

    [Fact]
    public void EachPlainArgumentGetsItsOwnPlan()
    {
        static Tensor Function(Tensor x, string mode, int? shift) =>
            (mode == "sin" ? x.sin() : x.cos()) + (shift ?? -1);
        using var fast = Bridge.Compile<Tensor, string, int?, Tensor>(Function, Strict);
        (string, int?)[] kinds = [("sin", 1), ("cos", 1), ("cos", 2), ("cos", null)];
        for (int round = 0; round < 3; round++)
        {
            foreach ((string mode, int? shift) in kinds)
            {
                Tensor x = randn(4);
                Agree(Function(x, mode, shift), fast.call(x, new string(mode), shift));
            }
        }

        Assert.Equal(kinds.Length, fast.Report().Replays);
    }

    [Fact]
    public void TypeArgumentsChooseAmongSeveralCalls()
    {
        var layer = TransformerEncoderLayer(8, 2, 16);
        layer.eval();
        using var fast = layer.Compile<Tensor, Tensor, Tensor>(Strict);
        Tensor mask = full(5, 5, float.NegativeInfinity).triu(1);
        WarmUp(fast, () => fast.call(randn(5, 2, 8), mask));
        Tensor x = randn(5, 2, 8);
        Agree(layer.call(x, mask), Replay(fast, () => fast.call(x, mask)));
    }

    [Fact]
    public void StandInSharesTheModelsState()
    {
        var model = Mlp();
        var fast = model.Compile(Strict);
        Assert.Equal(model.state_dict().Keys, fast.state_dict().Keys);
        Assert.Equal(model.parameters(), fast.parameters(), ReferenceEqualityComparer.Instance);
        Assert.False(fast.training);
        fast.train();
        Assert.True(model.training);

        var other = Mlp();
        using var saved = new MemoryStream();
        other.save(saved);
        fast.load(new MemoryStream(saved.ToArray()));
        Assert.Same(fast, fast.to(float64));
        fast.Dispose();
        Tensor x = randn(3, 8);
        Agree(other.call(x).to(float64), model.call(x.to(float64)));
        Assert.Throws<ObjectDisposedException>(() => fast.call(x));
    }

    [Fact]
    public void CompiledModuleInsideACompiledModel()
    {
        var inner = Mlp();
        var outer = Sequential(("inner", inner.Compile(Strict)), ("tanh", Tanh()));
        outer.eval();
        Assert.Contains("inner.first.weight", outer.state_dict().Keys);
        using var fast = outer.Compile(Strict);
        ReplaysLikeEager(fast, x => inner.call(x).tanh(), () => randn(3, 8));
    }

    [Fact]
    public void ResultsBelongToTheCallersScope()
    {
        var model = Mlp();
        Module<Tensor, Tensor> fast;
        using (NewDisposeScope())
        {
            fast = model.Compile(Strict);
            WarmUp(fast, () => fast.call(randn(3, 8)));
        }

        long live = DisposeScopeManager.Statistics.ThreadTotalLiveCount;
        Tensor result;
        using (DisposeScope scope = NewDisposeScope())
        {
            result = Replay(fast, () => fast.call(randn(3, 8)));
            Assert.Equal(2, scope.DisposablesCount);
        }

        Assert.True(result.IsInvalid);
        Assert.Equal(live, DisposeScopeManager.Statistics.ThreadTotalLiveCount);
        fast.Dispose();
    }

    [Fact]
    public void MemoryIsFlat()
    {
        using var fast = Bridge.Compile((Tensor x) => x * 2, Strict);
        Tensor x = randn(1 << 18);
        long Run(int calls)
        {
            for (int i = 0; i < calls; i++)
            {
                using DisposeScope scope = NewDisposeScope();
                fast.call(x);
            }

            return Environment.WorkingSet;
        }

        long before = Run(20);
        Assert.InRange(Run(300) - before, long.MinValue, 50 << 20); // A leaked result would come to 300 MB.
        Assert.Equal(318, fast.Report().Replays);
    }

    [Fact]
    public void LaterCallsDoNotOverwriteResults()
    {
        using var fast = Bridge.Compile((Tensor x) => x + 1, Strict);
        WarmUp(fast, () => fast.call(randn(3)));
        Tensor first = Replay(fast, () => fast.call(zeros(3)));
        fast.call(ones(3));
        Agree(ones(3), first);
    }

    [Fact]
    public void ThreadsGetTheirOwnResults()
    {
        var model = Mlp();
        using var fast = model.Compile(Strict);
        Parallel.For(0, 400, new() { MaxDegreeOfParallelism = 4 }, i =>
        {
            using DisposeScope scope = NewDisposeScope();
            using var mode = no_grad();
            Tensor x = full(3, 8, i, float32);
            Agree(model.call(x), fast.call(x));
        });
        ReplaysLikeEager(fast, model.call, () => randn(3, 8));
        Assert.Equal(1, fast.Report().Compiles);
    }

    [Fact]
    public void EagerLstmOnAnotherThreadIsNotTakenForARead()
    {
        var model = LSTM(128, 128);
        model.eval();
        using var fast = model.Compile(Strict);
        using var stop = new CancellationTokenSource();
        var other = new Thread(() =>
        {
            using var mode = no_grad();
            while (!stop.IsCancellationRequested)
            {
                using DisposeScope scope = NewDisposeScope();
                model.call(ones(2, 1, 128));
            }
        });
        other.Start();
        try
        {
            WarmUp(fast, () => fast.call(randn(50, 1, 128), null));
            Tensor x = randn(50, 1, 128);
            Agree(model.call(x), Replay(fast, () => fast.call(x, null)));
        }
        finally
        {
            stop.Cancel();
            other.Join();
        }
    }

    [Fact]
    public void WrongInputRaisesEagersError()
    {
        var model = Mlp();
        using var fast = model.Compile(Strict);
        WarmUp(fast, () => fast.call(randn(3, 8)));
        Assert.Contains("(3x9 and 8x16)", Assert.Throws<ExternalException>(() => fast.call(randn(3, 9))).Message);
        Tensor disposed = randn(3, 8);
        disposed.Dispose();
        Assert.Throws<InvalidOperationException>(() => fast.call(disposed));
        Replay(fast, () => fast.call(randn(3, 8)));
    }

    [Fact]
    public void MissingDeviceIsNamedWithThoseFound()
    {
        string message = Assert.Throws<OvBridgeException>(() => Mlp().Compile(new() { Device = "ABACUS" })).Message;
        Assert.Contains("ABACUS", message);
        Assert.Contains("CPU", message);
    }

    [Fact]
    public void WrongLibtorchIsRefused()
    {
        Assert.Equal(new Version(2, 10), Tap.LoadedLibtorch());
        Assert.StartsWith("Expected libtorch 2.10, but found 2.7.",
            Assert.Throws<OvBridgeException>(() => Tap.RequireLibtorch(new(2, 7))).Message);
    }

    [Fact]
    public void OnlyCompiledModulesHaveAReport() =>
        Assert.Contains("Sequential", Assert.Throws<ArgumentException>(() => Mlp().Report()).Message);

    private sealed record Pair(Tensor First, Tensor Second, string Label);
}

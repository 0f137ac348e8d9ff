namespace OvBridge.Tests;

public sealed class MutationTests : TorchTest
{
    [Fact]
    public void WriteThroughAView()
    {
        using var fast = Bridge.Compile(
            (Tensor x) =>
            {
                Tensor y = x.clone();
                y.view(2, 2).select(1, 0).add_(10);
                return y;
            },
            Strict);
        WarmUp(fast, () => fast.call(randn(4)));
        Agree(T(10, 1, 12, 3), Replay(fast, () => fast.call(arange(4, float32))));
    }

    [Fact]
    public void InputIsWrittenOnceOnEveryCall()
    {
        using var fast = Bridge.Compile((Tensor x) => x.mul_(2).sum(), Strict);
        for (int i = 1; i <= 4; i++)
        {
            Tensor x = T(i, 2 * i);
            Agree((tensor(6f * i), T(2 * i, 4 * i)), (fast.call(x), x));
        }

        Assert.Equal(2, fast.Report().Replays);
    }

    [Fact]
    public void OutputThatIsAViewOfAnInputStaysOne()
    {
        using var fast = Bridge.Compile((Tensor x) => (x[1], x.exp()), Strict);
        WarmUp(fast, () => fast.call(randn(3, 2)));
        Tensor x = zeros(3, 2);
        Replay(fast, () => fast.call(x)).Item1.fill_(1);
        Agree(T(0, 0, 1, 1, 0, 0), x.flatten());
    }

    [Fact]
    public void AnyStrides()
    {
        var model = Conv2d(3, 4, 3);
        using var fast = model.Compile(Strict);
        Func<Tensor>[] kinds =
        [
            () => randn(2, 3, 6, 6),
            () => randn(2, 6, 6, 3).permute(0, 3, 1, 2),
            () => randn(2, 3, 6, 6).transpose(2, 3),
            () => randn(1, 3, 1, 6).expand(2, 3, 6, 6),
        ];
        Assert.All(kinds, input => ReplaysLikeEager(fast, model.call, input));
    }

    [Fact]
    public void IndexedWritesOfScalarsAndLiterals()
    {
        static Tensor Function(Tensor x)
        {
            Tensor y = x * tensor(new float[] { 1, 2, 3 });
            y.index_put_(7, TensorIndex.Single(0), TensorIndex.Slice(1));
            y[1, 0] = 9;
            return y + tensor(new float[] { 4, 5, 6 }).add_(x[0]);
        }

        using var fast = Bridge.Compile<Tensor, Tensor>(Function, Strict);
        ReplaysLikeEager(fast, Function, () => randn(2, 3));
    }

    [Fact]
    public void ReturnedLiteralIsFreshOnEveryCall()
    {
        using var fast = Bridge.Compile((Tensor x) => (x + 1, T(1, 2)), Strict);
        WarmUp(fast, () => fast.call(randn(2)).Item2.zero_());
        Agree(T(1, 2), Replay(fast, () => fast.call(randn(2))).Item2);
    }

    [Fact]
    public void ReboundField()
    {
        Report report =
            MatchesTwin(() => new Accumulator(), i => T(i + 2), (twin, model) => Agree(twin.Total, model.Total));
        Assert.InRange(report.Replays, 5, 10);
        Assert.Empty(report.FellBack);
    }

    [Fact]
    public void ReboundFieldOutlivesTheCallersScopeIfTheModelDetachesIt()
    {
        var model = new Accumulator();
        using var fast = model.Compile(Strict);
        for (int i = 1; i <= 8; i++)
        {
            Tensor old = model.Total;
            using (NewDisposeScope())
            {
                fast.call(T(2));
            }

            Assert.True(old.IsInvalid);
            Agree(T(2 * i), model.Total);
        }

        Assert.NotEqual(0, fast.Report().Replays);
    }

    [Fact]
    public void TensorReplacedInsideAnArgument()
    {
        using var fast =
            Bridge.Compile((Tensor x, Memory memory) => (memory.Last = x + (memory.Last ?? x)).sin(), Strict);
        for (int round = 0; round < 3; round++)
        {
            var memory = new Memory();
            for (int i = 2; i < 5; i++)
            {
                Agree((T(i).sin(), T(i)), (fast.call(T(1), memory), memory.Last));
            }
        }

        Assert.Equal(5, fast.Report().Replays);
    }

    [Fact]
    public void BatchNormKeepsItsStatisticsInTrainingMode()
    {
        (var model, var twin) = (BatchNorm1d(3), BatchNorm1d(3));
        using var fast = model.Compile(Lenient);
        for (int i = 0; i < 6; i++)
        {
            Tensor x = randn(4, 3) + i;
            Agree(twin.call(x), fast.call(x));
            Agree(twin.buffers(), model.buffers());
        }
    }

    [Fact]
    public void InputThatIsTheModelsOwnTensor()
    {
        Tensor weight = randn(3);
        using var fast = Bridge.Compile((Tensor x) => x - (2 * weight), Strict);
        WarmUp(fast, () => fast.call(weight.alias()));
        ReplaysLikeEager(fast, x => x - (2 * weight), () => randn(3));
    }

    private sealed class Memory
    {
        public Tensor Last { get; set; }
    }

    private sealed class Accumulator() : Module<Tensor, Tensor>(nameof(Accumulator))
    {
        public Tensor Total { get; private set; } = zeros(1);

        public override Tensor forward(Tensor x)
        {
            using Tensor old = Total;
            Total = (old + x).DetachFromDisposeScope();
            return Total * 1;
        }
    }
}

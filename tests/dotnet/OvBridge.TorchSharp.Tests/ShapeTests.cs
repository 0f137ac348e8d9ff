namespace OvBridge.Tests;

public sealed class ShapeTests : TorchTest
{
    [Fact]
    public void LengthIsNotFrozen()
    {
        var layer = TransformerEncoderLayer(8, 2, 16);
        layer.eval();
        using var fast = layer.Compile(Strict);
        ReplaysLikeEager(fast, layer.call, () => randn(5, 2, 8));
        ReplaysLikeEager(fast, layer.call, () => randn(9, 3, 8));
    }

    [Fact]
    public void DeclaredBatchAndLengthTakeOneCompile()
    {
        var model = new Encoder();
        model.eval();
        using var fast = model.Compile(
            Strict with { Dynamic = [new(0, 0, 1, 16), new(0, 1, 2, 64), new(1, 0, 1, 16), new(1, 1, 2, 64)] });
        var random = new Random(0);
        for (int i = 0; i < 40; i++)
        {
            (int batch, int length) = i == 0 ? (3, 7) : (random.Next(1, 17), random.Next(2, 65));
            Tensor tokens = randint(100, [batch, length]);
            Tensor padding =
                arange(length) >= (i % 2 == 0 ? randint(1, length + 1, [batch, 1]) : full(batch, 1, length));
            Agree(model.call(tokens, padding), fast.call(tokens, padding));
        }

        Report report = fast.Report();
        Assert.True((report.Compiles, report.Replays) is (1, >= 38), report.ToString());
    }

    [Fact]
    public void ProbesLeaveNoEffect()
    {
        (Tensor calls, Tensor last) = (zeros(1), null);
        Tensor Function(Tensor x) => last = (x.add_(1) * calls.add_(1)).sum() + rand(1);
        using var fast = Bridge.Compile<Tensor, Tensor>(Function, Lenient with { Dynamic = [new(0, 0, 1, 32)] });
        for (int i = 1; i <= 8; i++)
        {
            Tensor x = zeros(i + 2);
            Tensor y = Seeded(i, () => fast.call(x));
            Agree((Seeded(i, () => ((i + 2) * i) + rand(1)), ones(i + 2), T(i)), (y, x, calls));
            Assert.Same(y, last);
        }

        Assert.InRange(fast.Report().Replays, 4, 8);
    }

    [Fact]
    public void SizeInTheResultIsNotFrozen()
    {
        using var fast =
            Bridge.Compile((Tensor x) => (x.sin(), x.size(0)), Lenient with { Dynamic = [new(0, 0, 1, 32)] });
        Assert.All(Enumerable.Range(2, 10), length => Assert.Equal(length, fast.call(randn(length)).Item2));
    }

    [Fact]
    public void GrowingShapesShareAPlan()
    {
        var model = Conv1d(4, 4, 3);
        using var fast = model.Compile(Strict);
        for (int length = 8; length < 120; length++)
        {
            Tensor x = randn(1, 4, length);
            Agree(model.call(x), fast.call(x));
            Agree(model.call(-x), fast.call(-x));
        }

        Report report = fast.Report();
        Assert.True((report.Compiles, report.Replays) is ( <= 5, >= 100), report.ToString());
    }

    private sealed class Encoder : Module<Tensor, Tensor, Tensor>
    {
        private readonly Module<Tensor, Tensor> words = Embedding(100, 16);
        private readonly Module<Tensor, Tensor> positions = Embedding(64, 16);
        private readonly TorchSharp.Modules.TransformerEncoder layers =
            TransformerEncoder(TransformerEncoderLayer(16, 2, 32), 2);

        public Encoder()
            : base(nameof(Encoder)) => RegisterComponents();

        public override Tensor forward(Tensor tokens, Tensor padding)
        {
            Tensor x = words.call(tokens) + positions.call(arange(tokens.size(1)));
            return layers.call(x.transpose(0, 1), null, padding).transpose(0, 1);
        }
    }
}

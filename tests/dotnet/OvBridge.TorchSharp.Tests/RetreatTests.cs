namespace OvBridge.Tests;

public sealed class RetreatTests : TorchTest
{
    [Fact]
    public void CounterRunsItsOwnCodeWithItsChildCompiled()
    {
        Report report = MatchesTwin(
            () => new Around((self, y) => y * ++self.Calls),
            _ => randn(3, 8),
            (twin, model) => Assert.Equal(twin.Calls, model.Calls));
        Assert.Contains("changes Calls", Assert.Single(report.FellBack).Cause);
        Assert.Equal(2, report.RanOnOpenVino["aten::addmm"]);
    }

    [Fact]
    public void RandomInAField()
    {
        // Nine calls in ten take the same path, so that comparing traces would not reveal it.
        Report report = MatchesTwin(
            () => new Around((self, y) => self.Random.NextDouble() < 0.1 ? -y : y), _ => randn(3, 8), calls: 40);
        Assert.Contains("changes Random", Assert.Single(report.FellBack).Cause);
        Assert.InRange(report.Replays, 30, 40);
    }

    [Fact]
    public void FloatReadOnTheHost()
    {
        Report report = MatchesTwin(() => new Around((_, y) => y / y.max().item<float>()), _ => randn(3, 8));
        Assert.Contains("reads a float", Assert.Single(report.FellBack).Cause);
        Assert.Equal(7, report.Replays);
    }

    [Fact]
    public void RandomRotationDiffersOnEveryCall()
    {
        var rotate = torchvision.transforms.RandomRotation(180, InterpolationMode.Bilinear);
        using var fast = rotate.Compile(Lenient);
        Tensor image = rand(1, 1, 8, 8);
        Assert.Equal(8, Enumerable.Range(0, 8).Select(_ => fast.call(image).sum().item<float>()).Distinct().Count());
        Assert.Contains("RandomRotation.call uses System.Random", Assert.Single(fast.Report().FellBack).Cause);
    }

    [Fact]
    public void HookRunsOnEveryCallUntilItIsRemoved()
    {
        var model = (TorchSharp.Modules.Sequential)Mlp();
        using var fast = model.Compile(Lenient);
        WarmUp(fast, () => fast.call(randn(3, 8)));
        Tensor stored = null;
        var hook = ((Module<Tensor, Tensor>)model[1]).register_forward_hook((_, _, output) =>
        {
            stored = output.clone();
            return null;
        });
        for (int i = 0; i < 8; i++)
        {
            Tensor x = randn(3, 8);
            Tensor y = fast.call(x);
            Agree((model[0].call(x).relu(), model[2].call(stored)), (stored, y));
        }

        Assert.Contains(fast.Report().FellBack, row => (row.Op, row.Module) == ("hook", "relu"));
        hook.remove();
        stored = null;
        ReplaysLikeEager(fast, model.call, () => randn(3, 8));
        Assert.Null(stored);
    }

    [Fact]
    public void HookOnACompiledModuleInsideTheModel()
    {
        var inner = Mlp().Compile(Lenient);
        using var fast = Sequential(inner, Tanh()).Compile(Lenient);
        WarmUp(fast, () => fast.call(randn(3, 8)));
        inner.register_forward_hook((_, _, output) => output * 0);
        Agree(zeros(3, 4), fast.call(randn(3, 8)));
    }

    [Fact]
    public void LogIsWrittenOnEveryCall()
    {
        using var log = new StringWriter();
        Report report = MatchesTwin(
            () => new Around((_, y) =>
            {
                log.Write('.');
                return y;
            }),
            _ => randn(3, 8));
        Assert.Equal(20, log.ToString().Length);
        Assert.Contains("StringWriter", Assert.Single(report.FellBack).Cause);
    }

    [Fact]
    public void ChildrenThatAdmitNoStandInAreNamed()
    {
        Report report = MatchesTwin(() => new Typed(), _ => randn(3, 8));
        Assert.Equal(["cast", "exact"], report.FellBack.Select(row => row.Module).Where(path => path != "").Order());
        Assert.Equal(1, report.RanOnOpenVino["aten::addmm"]);
        Assert.Equal(1, report.RanOnOpenVino["aten::tanh"]);
    }

    [Fact]
    public void ModelKeepsItsOwnChildrenThroughCallsFromManyThreads()
    {
        var model = new Around((_, y) => y / y.max().item<float>());
        Module<Tensor, Tensor> child = model.Child;
        using var fast = model.Compile(Lenient);
        WarmUp(fast, () => fast.call(randn(3, 8)));
        Parallel.For(0, 200, new() { MaxDegreeOfParallelism = 4 }, _ =>
        {
            using DisposeScope scope = NewDisposeScope();
            using var mode = no_grad();
            Tensor x = randn(3, 8);
            Tensor y = child.call(x);
            Agree(y / y.max(), fast.call(x));
        });
        Assert.Same(child, model.Child);
        Assert.Equal(201, fast.Report().Replays);
    }

    [Fact]
    public void FieldThatTheCallerChangesBeforeEveryCall()
    {
        var model = new Around((self, y) => y * self.Calls);
        using var fast = model.Compile(Lenient);
        for (model.Calls = 0; model.Calls < 50; model.Calls++)
        {
            Tensor x = randn(3, 8);
            Agree(model.call(x), fast.call(x));
        }

        Assert.InRange(fast.Report().Replays, 10, 50);
    }

    [Fact]
    public void WithoutFallbackHostStateIsAnError()
    {
        using var fast = new Around((self, y) => y * ++self.Calls).Compile(Strict);
        Assert.Contains("changes Calls",
            Assert.Throws<UnsupportedOpException>(() => WarmUp(fast, () => fast.call(randn(3, 8)))).Message);
    }

    private sealed class Around : Module<Tensor, Tensor>
    {
        public readonly Module<Tensor, Tensor> Child = Mlp();
        private readonly Func<Around, Tensor, Tensor> _then;

        public Around(Func<Around, Tensor, Tensor> then)
            : base(nameof(Around))
        {
            _then = then;
            RegisterComponents();
        }

        public int Calls { get; set; }

        public Random Random { get; } = new(4);

        public override Tensor forward(Tensor x) => _then(this, Child.call(x));
    }

    private sealed class Typed : Module<Tensor, Tensor>
    {
        private readonly TorchSharp.Modules.Linear exact = Linear(8, 8);
        private readonly TorchSharp.Modules.Sequential container = Sequential(Tanh());
        private readonly Module<Tensor, Tensor> cast = LeakyReLU();
        private readonly TorchSharp.Modules.ModuleList<Module<Tensor, Tensor>> list =
            ModuleList<Module<Tensor, Tensor>>(Linear(8, 2));

        public Typed()
            : base(nameof(Typed)) => RegisterComponents();

        public override Tensor forward(Tensor x) =>
            list[0].call(cast.call(container.call(exact.call(x)))) * x.max().item<float>()
            * ((TorchSharp.Modules.LeakyReLU)cast).negative_slope;
    }
}

namespace OvBridge.Tests;

public sealed class GuardTests : TorchTest
{
    private static readonly Dictionary<string, Action<Model>> Changes = new()
    {
        ["load_state_dict"] = model => model.load_state_dict(new Model().state_dict()),
        ["write through a view"] = model => model.Layer.weight.detach()[0].mul_(3),
        ["write through data<T>"] = model => model.Layer.weight.data<float>()[0, 0] = 5,
        ["write through bytes"] = model => model.Layer.bias.bytes.Clear(),
        ["optimizer step"] = model =>
        {
            using var mode = enable_grad();
            model.Layer.call(ones(4)).sum().backward();
            optim.SGD(model.parameters(), 0.5).step();
        },
        ["replaced parameter"] = model => model.Layer.weight = Parameter(randn(4, 4)),
        ["transposed parameter"] = model => model.Layer.weight.transpose_(0, 1),
        ["replaced submodule"] = model => model.Activation = Tanh(),
        ["field of a submodule"] = model => ((TorchSharp.Modules.LeakyReLU)model.Activation).negative_slope = 0.9,
        ["mode of a submodule"] = model => model.Norm.train(),
        ["plain field"] = model => model.Scale = 3,
        ["element of an array"] = model => model.Settings.Shifts[99] = 1,
        ["entry of a dictionary"] = model => model.Settings.Powers["x"] = 3,
        ["static field"] = _ => Model.Offset += 1,
        ["unregistered layer's weight"] = model => model.Unlisted[0].parameters().First().mul_(2),
        ["appended layer"] = model => model.Unlisted.Add(Sigmoid()),
        ["array behind a tensor"] = model => model.Array[1] = 7,
    };

    private interface IShift
    {
        Tensor Apply(Tensor x);
    }

    public static TheoryData<string> ChangeNames => [.. Changes.Keys];

    [Theory]
    [MemberData(nameof(ChangeNames))]
    public void ChangeIsNoticed(string change)
    {
        var model = new Model();
        model.eval();
        using var fast = model.Compile(Lenient);
        Tensor x = randn(3, 4);
        WarmUp(fast, () => fast.call(randn(3, 4)));
        Tensor before = fast.call(x);

        Changes[change](model);
        Tensor after = fast.call(x);
        Agree(model.call(x), after);
        Assert.False(before.allclose(after, 1e-3, 1e-3));
        ReplaysLikeEager(fast, model.call, () => randn(3, 4));
    }

    [Fact]
    public void ReadingWeightsCostsNoCompile()
    {
        var model = Mlp();
        using var fast = model.Compile(Strict);
        WarmUp(fast, () => fast.call(randn(3, 8)));
        model.save(new MemoryStream());
        Replay(fast, () => fast.call(randn(3, 8)));
    }

    [Fact]
    public void TwoStandInsBothNoticeAWrite()
    {
        var model = Mlp();
        Module<Tensor, Tensor>[] both = [model.Compile(Strict), model.Compile(Strict)];
        Assert.All(both, fast => WarmUp(fast, () => fast.call(randn(3, 8))));
        model.parameters().First().mul_(-2);
        Tensor x = randn(3, 8);
        Assert.All(both, fast => Agree(model.call(x), fast.call(x)));
    }

    [Fact]
    public void WeightsThatKeepChangingBecomeInputs()
    {
        var model = Mlp();
        using var fast = model.Compile(Strict);
        for (int i = 0; i < 30; i++)
        {
            model.parameters().First().add_(0.01);
            Tensor x = randn(3, 8);
            Agree(model.call(x), fast.call(x));
        }

        Assert.InRange(fast.Report().Replays, 15, 30);
    }

    [Fact]
    public void SwitchingModesKeepsBothPlans()
    {
        var model = Sequential(Linear(4, 4), Dropout(0.5));
        using var fast = model.Compile(Lenient);
        for (int i = 0; i < 10; i++)
        {
            fast.train(i % 2 == 0);
            Tensor x = randn(3, 4);
            Agree(Seeded(i, () => model.call(x)), Seeded(i, () => fast.call(x)));
        }

        Assert.Equal((4, 6), (fast.Report().Traces, fast.Report().Replays));
    }

    [Fact]
    public void ClosureIsGuardedOnlyWhereTheLambdaUsesIt()
    {
        (double scale, int unrelated) = (2, 0);
        using var fast = Bridge.Compile((Tensor x) => x * scale, Strict);
        WarmUp(fast, () => fast.call(randn(3) + unrelated++));
        scale = 5;
        Agree(T(5, 5, 5), fast.call(ones(3)));
    }

    [Fact]
    public void CapturedTensorThatKeepsBeingReplacedBecomesAnInput()
    {
        Tensor shift = null;
        using var fast = Bridge.Compile((Tensor x) => x + shift, Strict);
        for (int i = 0; i < 10; i++)
        {
            shift = randn(3);
            Agree(shift + 1, fast.call(ones(3)));
        }

        Assert.InRange(fast.Report().Replays, 5, 10);
    }

    [Fact]
    public void CacheThatFillsOnceIsReplayed()
    {
        Dictionary<long, Tensor> masks = [];
        Tensor Function(Tensor x) =>
            x * (masks.TryGetValue(x.size(0), out Tensor mask) ? mask : masks[x.size(0)] = ones_like(x).tril());
        using var fast = Bridge.Compile<Tensor, Tensor>(Function, Strict);
        ReplaysLikeEager(fast, Function, () => randn(3, 3));
    }

    [Fact]
    public void DefaultDtypeIsGuarded()
    {
        using var fast = Bridge.Compile((Tensor x) => x + ones(3), Lenient);
        WarmUp(fast, () => fast.call(randn(3)));
        set_default_dtype(float64);
        try
        {
            Assert.Equal(float64, fast.call(randn(3, dtype: float32)).dtype);
        }
        finally
        {
            set_default_dtype(float32);
        }
    }

    [Fact]
    public void CodeOfAnArgumentIsGuardedToo()
    {
        using var fast = Bridge.Compile((Tensor x, IShift shift) => shift.Apply(x), Strict);
        WarmUp(fast, () => fast.call(randn(3), new StaticShift()));
        Model.Offset += 1;
        Agree(full(3, Model.Offset, float32), fast.call(zeros(3), new StaticShift()));
    }

    [Fact]
    public void ReplacedWeightsAreFreed()
    {
        var layer = Linear(1024, 8192, hasBias: false);
        using var fast = Bridge.Compile((Tensor x) => x * layer.weight[0, 0], Lenient);
        long Run(int replacements)
        {
            for (int i = 0; i < replacements; i++)
            {
                using DisposeScope scope = NewDisposeScope();
                layer.weight = Parameter(full(8192, 1024, i, float32));
                Agree(T(i), fast.call(T(1)));
            }

            return Environment.WorkingSet;
        }

        long before = Run(2);
        Assert.InRange(Run(10) - before, long.MinValue, 100 << 20); // Each weight is 32 MB.
        layer.Dispose();
    }

    private sealed class StaticShift : IShift
    {
        public Tensor Apply(Tensor x) => x + Model.Offset;
    }

    private sealed record Settings(float[] Shifts, Dictionary<string, int> Powers);

    private sealed class Model : Module<Tensor, Tensor>
    {
        public readonly TorchSharp.Modules.Linear Layer = Linear(4, 4);
        public readonly Module<Tensor, Tensor> Norm = BatchNorm1d(4);
        public Module<Tensor, Tensor> Activation = LeakyReLU();
        private readonly Tensor _shared;

        public Model()
            : base(nameof(Model))
        {
            RegisterComponents();
            _shared = from_array(Array);
        }

        public static int Offset { get; set; }

        public double Scale { get; set; } = 2;

        public float[] Array { get; } = new float[4];

        public Settings Settings { get; } = new(new float[100], new() { ["x"] = 2 });

        public List<Module<Tensor, Tensor>> Unlisted { get; } = [Linear(4, 4)];

        public override Tensor forward(Tensor x)
        {
            x = Activation.call(Norm.call(Layer.call(x.pow(Settings.Powers["x"]))));
            x = Unlisted.Aggregate(x, (y, layer) => layer.call(y));
            return (x * Scale) + Settings.Shifts[^1] + Offset + _shared;
        }
    }
}

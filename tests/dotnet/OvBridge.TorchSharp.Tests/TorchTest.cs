using System.Runtime.CompilerServices;

// libtorch's generator and the console are global.
[assembly: CollectionBehavior(DisableTestParallelization = true)]

namespace OvBridge.Tests;

/// <summary>Gives each test a seed, a dispose scope and no_grad, and compares with eager.</summary>
public abstract class TorchTest : IDisposable
{
    protected static readonly Options Strict = new() { Fallback = false };
    protected static readonly Options Lenient = new() { Placement = Placement.OpenVino };

    private readonly DisposeScope _scope = NewDisposeScope();
    private readonly IDisposable _noGrad = no_grad();
    private readonly TextWriter _console = Console.Error;

    protected TorchTest()
    {
        manual_seed(0);
        Console.SetError(Warnings);
    }

    protected StringWriter Warnings { get; } = new();

    public void Dispose()
    {
        Console.SetError(_console);
        _noGrad.Dispose();
        _scope.Dispose();
        GC.SuppressFinalize(this);
    }

    protected static Tensor T(params float[] values) => tensor(values);

    protected static Tensor L(params long[] values) => tensor(values);

    protected static Tensor[] Leaves(object result) => result switch
    {
        null or Tensor { IsInvalid: true } => [],
        Tensor one => [one],
        ITuple tuple => [.. Enumerable.Range(0, tuple.Length).SelectMany(i => Leaves(tuple[i]))],
        _ => [.. (IEnumerable<Tensor>)result],
    };

    /// <summary>Floats agree to 1e-4 of the largest, and all else exactly.</summary>
    protected static void Agree(object expected, object actual)
    {
        Assert.Equal(Leaves(expected).Length, Leaves(actual).Length);
        foreach ((Tensor want, Tensor got) in Leaves(expected).Zip(Leaves(actual)))
        {
            Assert.Equal(want.dtype, got.dtype);
            Assert.Equal(want.shape, got.shape);
            bool same = want.is_floating_point() && want.numel() > 0
                ? got.allclose(want, rtol: 0, atol: 1e-4 * Largest(want), equal_nan: true)
                : got.eq(want).all().item<bool>();
            Assert.True(same, same ? "" : $"Expected {Start(want)}, but found {Start(got)}.");
        }
    }

    protected static double Largest(Tensor values) => values.nan_to_num(0, 0, 0).abs().max().ToDouble();

    /// <summary>Calls until a plan serves the call.</summary>
    protected static void WarmUp(Module fast, Action call)
    {
        long before = fast.Report().Replays;
        for (int i = 0; i < 8 && fast.Report().Replays == before; i++)
        {
            call();
        }

        Assert.True(fast.Report().Replays > before, fast.Report().ToString());
    }

    /// <summary>Makes a call that a plan must serve.</summary>
    protected static TResult Replay<TResult>(Module fast, Func<TResult> call)
    {
        Report before = fast.Report();
        TResult result = call();
        Report after = fast.Report();
        Assert.True(after.Replays > before.Replays && after.Traces == before.Traces, after.ToString());
        return result;
    }

    protected static Report ReplaysLikeEager<TIn, TOut>(Module<TIn, TOut> fast, Func<TIn, TOut> eager, Func<TIn> input)
    {
        WarmUp(fast, () => fast.call(input()));
        TIn fresh = input();
        TOut actual = Replay(fast, () => fast.call(fresh));
        Agree(eager(fresh), actual);
        Assert.NotEmpty(fast.Report().RanOnOpenVino);
        return fast.Report();
    }

    /// <summary>Makes two models alike, compiles one, and compares each of their calls under the same seed.</summary>
    protected static Report MatchesTwin<TModel>(
        Func<TModel> make, Func<int, Tensor> input, Action<TModel, TModel> compare = null, int calls = 10)
        where TModel : Module<Tensor, Tensor>
    {
        (TModel model, TModel twin) = (Seeded(1, make), Seeded(1, make));
        model.eval();
        twin.eval();
        using var fast = model.Compile(Lenient);
        for (int i = 0; i < calls; i++)
        {
            Tensor x = input(i);
            Agree(Seeded(i, () => twin.call(x.clone())), Seeded(i, () => fast.call(x.clone())));
            compare?.Invoke(twin, model);
        }

        return fast.Report();
    }

    /// <summary>The first output of a model file.</summary>
    protected static Tensor RunFile(string path, params Tensor[] inputs)
    {
        using var loaded = OvModel.Load(path);
        var outputs = loaded.Run([.. inputs.Select(x => System.Numerics.Tensors.Tensor.Create(
            x.data<float>().ToArray(), Array.ConvertAll(x.shape, size => (nint)size)))]);
        var first = outputs.Get<float>(0);
        return tensor(first.ToArray(), Array.ConvertAll(first.Lengths.ToArray(), size => (long)size));
    }

    protected static TResult Seeded<TResult>(long seed, Func<TResult> make)
    {
        manual_seed(seed);
        return make();
    }

    protected static Module<Tensor, Tensor> Mlp()
    {
        var model = Sequential(("first", Linear(8, 16)), ("relu", ReLU()), ("last", Linear(16, 4)));
        model.eval();
        return model;
    }

    private static string Start(Tensor values) => values.flatten()[..12].npstr();
}

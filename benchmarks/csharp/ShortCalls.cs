using OvBridge;
using static TorchSharp.torch;
using Model = TorchSharp.torch.nn.Module<TorchSharp.torch.Tensor, TorchSharp.torch.Tensor>;

namespace Benchmarks;

/// <summary>Calls of microseconds with default options, as in short_calls.py.</summary>
internal static class ShortCalls
{
    private const int SettlingCalls = 700;

    public static IEnumerable<Row> Measure()
    {
        (Model mlp, Func<Tensor> sample) = Models.Make("mlp");
        (Tensor x, Tensor y, Tensor z) = (sample(), sample(), sample());

        static Tensor Three(Tensor a, Tensor b, Tensor c) => (a * b) + c;
        using var three = Bridge.Compile<Tensor, Tensor, Tensor, Tensor>(Three);
        yield return Pair("three arguments", () => Three(x, y, z), () => three.call(x, y, z), three);

        static Tensor Mixed(Tensor[] parts, long dim) => cat(parts, dim);
        using var mixed = Bridge.Compile<Tensor[], long, Tensor>(Mixed);
        yield return Pair("an array and a number", () => Mixed([x, y], 1), () => mixed.call([x, y], 1), mixed);

        Model layer = nn.Linear(64, 256);
        layer.eval();
        yield return Pair("one layer", layer, x, new());
        yield return Pair("dynamic mlp", mlp, randn(4, 64), new() { Dynamic = [new(0, 0, 1, 64)] });
        yield return Pair("mlp with fallback ops", mlp, x, new() { DisabledOps = ["relu"] });
        yield return Pair("mlp in a retreat", new Counting(mlp), x, new());
        using IDisposable gradients = enable_grad();
        yield return Pair("mlp without no_grad", mlp, x, new());
    }

    private static Row Pair(string name, Model model, Tensor x, Options options)
    {
        using var fast = model.Compile(options);
        return Pair(name, () => model.call(x), () => fast.call(x), fast);
    }

    private static Row Pair(string name, Func<Tensor> eager, Func<Tensor> fast, nn.Module compiled)
    {
        static void Serve(Func<Tensor> call)
        {
            using var scope = NewDisposeScope();
            call();
        }

        for (int call = 0; call < SettlingCalls; call++)
        {
            Serve(fast);
        }

        Times times = Timing.Compare(() => Serve(eager), () => Serve(fast), rounds: 4);
        long replays = compiled.Report().Replays;
        Tensor expected = eager();
        double error = ((fast() - expected).abs().max() / expected.abs().max()).item<float>();
        Report after = compiled.Report();
        bool onOpenvino = after.Replays > replays && after.FellBack.Count == 0;
        return new Row($"short: {name}", "C#", times.Eager, times.Ovbridge, null, error, after.Compiles, onOpenvino);
    }

    /// <summary>Its own state changes in each call, so it retreats.</summary>
    private sealed class Counting : Model
    {
        private readonly Model inner;
        private long calls;

        public Counting(Model inner) : base(nameof(Counting))
        {
            this.inner = inner;
            RegisterComponents();
            eval();
        }

        public override Tensor forward(Tensor x)
        {
            calls++;
            return inner.call(x);
        }
    }
}

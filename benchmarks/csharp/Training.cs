using OvBridge;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;
using Model = TorchSharp.torch.nn.Module<TorchSharp.torch.Tensor, TorchSharp.torch.Tensor>;

namespace Benchmarks;

/// <summary>The twin of training.py: a step in eager, by CompileStep, and in the usual loop around Compile.</summary>
internal static class Training
{
    private const int Rounds = 5;
    private const int WarmUpSteps = 3;
    private const int Batches = 8;

    private static readonly Dictionary<string, Case> Cases = new()
    {
        ["train-mlp"] = new(() => Mlp(128, 64), [64, 784], Adam),
        ["train-wide-mlp"] = new(() => Mlp(1024, 1024), [256, 784], Adam),
        ["train-encoder"] = new(() => new Classifier(), [16, 64, 256], Adam),
        ["train-cnn"] = new(
            () => Sequential(Block(1, 16), Block(16, 32), Block(32, 64), Flatten(), Linear(576, 10)), [64, 1, 28, 28], Adam),
        ["train-resnet18"] = new(
            () => TorchSharp.torchvision.models.resnet18(10), [16, 3, 32, 32], weights => optim.SGD(weights, 1e-3, 0.9)),
    };

    private delegate Tensor Step(Tensor x, Tensor target);

    public static IEnumerable<Row> Measure(string name) =>
        [Measure(name, Cases[name], whole: true), Measure($"{name}, own loop", Cases[name], whole: false)];

    private static Row Measure(string name, Case chosen, bool whole)
    {
        using IDisposable grad = enable_grad();
        (Tensor X, Tensor Target)[] batches =
            [.. Enumerable.Range(0, Batches).Select(_ => (randn(chosen.Sizes), randint(10, [chosen.Sizes[0]])))];
        using Model model = chosen.Make(), twin = chosen.Make();
        using OptimizerHelper optimizer = chosen.Optimizer(model.parameters());
        using OptimizerHelper twinOptimizer = chosen.Optimizer(twin.parameters());
        using var compiledStep = model.CompileStep(Loss, optimizer);
        using var fast = model.Compile();
        (Step step, Step eager) = (whole ? compiledStep.call : Loop(fast, optimizer), Loop(twin, twinOptimizer));

        int next = 0;
        double Take(Step either, int batch)
        {
            using var scope = NewDisposeScope();
            return either(batches[batch % Batches].X, batches[batch % Batches].Target).item<float>();
        }

        while (next < WarmUpSteps)
        {
            Take(step, next++);
        }

        twin.load_state_dict(model.state_dict());
        twinOptimizer.load_state_dict(optimizer.state_dict());
        // The second loss depends on the gradients and the update of the first step.
        double error = Enumerable.Range(next, 2).Max(batch => Math.Abs((Take(step, batch) / Take(eager, batch)) - 1));
        Times times = Timing.Compare(() => Take(eager, next++), () => Take(step, next++), rounds: Rounds);
        Report report = whole ? compiledStep.Report() : fast.Report();
        bool onOpenvino = report.Replays > 0 && report.FellBack.Count == 0;
        return new Row(name, "C#", times.Eager, times.Ovbridge, null, error, report.Compiles, onOpenvino);
    }

    private static Step Loop(Model model, optim.Optimizer optimizer) => (x, target) =>
    {
        optimizer.zero_grad();
        Tensor loss = Loss(model.call(x), target);
        loss.backward();
        optimizer.step();
        return loss;
    };

    private static Tensor Loss(Tensor output, Tensor target) => functional.cross_entropy(output, target);

    private static OptimizerHelper Adam(IEnumerable<Parameter> weights) => optim.Adam(weights, 1e-4);

    private static Sequential Mlp(long first, long second) =>
        Sequential(Linear(784, first), ReLU(), Linear(first, second), ReLU(), Linear(second, 10));

    private static Sequential Block(long from, long to) => Sequential(Conv2d(from, to, 3, padding: 1), ReLU(), MaxPool2d(2));

    private sealed record Case(Func<Model> Make, long[] Sizes, Func<IEnumerable<Parameter>, OptimizerHelper> Optimizer);

    private sealed class Classifier : Model
    {
        private readonly Sequential blocks = Sequential(EncoderBlock(), EncoderBlock());
        private readonly Linear head = Linear(256, 10);

        public Classifier() : base(nameof(Classifier)) => RegisterComponents();

        public override Tensor forward(Tensor x) => head.call(blocks.call(x.transpose(0, 1)).mean([0]));

        private static TransformerEncoderLayer EncoderBlock() => TransformerEncoderLayer(256, 4, 1024, dropout: 0);
    }
}

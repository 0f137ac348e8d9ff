using TorchSharp.Modules;

namespace OvBridge.Tests;

using Model = Module<Tensor, Tensor>;

/// <summary>Trains a model through OvBridge and its twin eagerly, on the same batches and seeds.</summary>
public abstract class TrainingTest : TorchTest
{
    protected TrainingTest() => enable_grad(); // The base class puts the mode back.

    protected delegate Tensor Step(Tensor x, Tensor target);

    protected static Tensor Loss(Tensor output, Tensor target) => F.cross_entropy(output, target);

    protected static OptimizerHelper Sgd(IEnumerable<Parameter> weights) => optim.SGD(weights, 0.1, momentum: 0.9);

    protected static Model Dense() => Sequential(Linear(6, 8), Tanh(), Linear(8, 3));

    protected static Model Cnn() => Sequential(
        Unflatten(1, [1, 2, 3]), Conv2d(1, 4, 3, padding: 1, bias: false), BatchNorm2d(4), ReLU(), MaxPool2d(2),
        Flatten(), Dropout(0.3), Linear(4, 3));

    protected static (Model Model, Model Twin) Pair(Func<Model> make) => (Seeded(1, make), Seeded(1, make));

    protected static Step Loop(Model model, optim.Optimizer optimizer, double? maxGradNorm = null) => (x, target) =>
    {
        optimizer.zero_grad();
        Tensor loss = Loss(model.call(x), target);
        loss.backward();
        _ = maxGradNorm is { } limit ? nn.utils.clip_grad_norm_(optimizer.parameters(), limit) : 0;
        optimizer.step();
        return loss.detach();
    };

    /// <summary>The losses, the generator, the weights, the buffers and the gradients must agree after each step.</summary>
    protected static void Compare(Model model, Step step, Model twin, Step eager, int steps = 5, int batch = 8)
    {
        for (int i = 0; i < steps; i++)
        {
            using DisposeScope scope = NewDisposeScope();
            (Tensor x, Tensor target) = (randn(batch, 6), randint(3, [batch]));
            long seed = randint(1 << 30, [1]).item<long>();
            Agree(Seeded(seed, () => (eager(x, target), rand(2))), Seeded(seed, () => (step(x, target), rand(2))));
            Agree(twin.state_dict().Values, model.state_dict().Values);
            Assert.Equal(
                twin.parameters().Select(each => each.grad is null), model.parameters().Select(each => each.grad is null));
            Agree(Gradients(twin), Gradients(model));
        }
    }

    protected static void AssertOnOpenVino(Report report, string op, long compiles = 1)
    {
        Assert.True(report.Replays > 0 && report.RanOnOpenVino.ContainsKey(op), report.ToString());
        Assert.Equal(compiles, report.Compiles);
    }

    // Joined, since one that is zero in theory holds only noise.
    private static Tensor Gradients(Model model) =>
        cat([.. model.parameters().Select(each => each.grad?.flatten() ?? zeros(0))]);

    /// <summary>A module of some children and a function of them.</summary>
    protected sealed class Net<TResult> : Module<Tensor, TResult>
    {
        private readonly ModuleList<Model> parts;
        private readonly Func<ModuleList<Model>, Tensor, TResult> function;

        public Net(Func<ModuleList<Model>, Tensor, TResult> function, params Model[] parts) : base("net")
        {
            (this.function, this.parts) = (function, ModuleList(parts));
            RegisterComponents();
        }

        public override TResult forward(Tensor x) => function(parts, x);
    }
}

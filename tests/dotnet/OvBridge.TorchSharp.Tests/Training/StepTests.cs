using System.Runtime.InteropServices;
using TorchSharp.Modules;

namespace OvBridge.Tests;

using Model = Module<Tensor, Tensor>;

public sealed class StepTests : TrainingTest
{
    private static readonly Dictionary<string, Func<IEnumerable<Parameter>, OptimizerHelper>> Optimizers = new()
    {
        ["sgd"] = weights => optim.SGD(weights, 0.1, weight_decay: 0.1),
        ["dampened"] = weights => optim.SGD(weights, 0.1, momentum: 0.8, dampening: 0.3),
        ["nesterov"] = weights => optim.SGD(weights, 0.1, momentum: 0.8, nesterov: true),
        ["maximizing sgd"] = weights => optim.SGD(weights, 0.1, momentum: 0.8, weight_decay: 0.1, maximize: true),
        ["adam"] = weights => optim.Adam(weights, 0.05, weight_decay: 0.1, maximize: true),
        ["adamw"] = weights => optim.AdamW(weights, 0.05, beta2: 0.5, weight_decay: 0.1, amsgrad: true),
        ["groups"] = weights => optim.Adam(
            [new Adam.ParamGroup(weights.Take(1), lr: 0.1), new Adam.ParamGroup(weights.Skip(1), 0.01, beta1: 0.5)]),
        ["rmsprop"] = weights => optim.RMSProp(weights),
    };

    public static TheoryData<string> Names => [.. Optimizers.Keys];

    [Theory]
    [MemberData(nameof(Names))]
    public void ScheduledAndClippedStepsKeepTheOptimizersState(string name)
    {
        (Model model, Model twin) = Pair(Dense);
        (OptimizerHelper ours, OptimizerHelper theirs) =
            (Optimizers[name](model.parameters()), Optimizers[name](twin.parameters()));
        optim.lr_scheduler.LRScheduler[] schedulers =
            [optim.lr_scheduler.StepLR(ours, 1, 0.7), optim.lr_scheduler.StepLR(theirs, 1, 0.7)];
        using var step = model.CompileStep(CrossEntropyLoss(), ours, Strict, maxGradNorm: 0.3);
        for (int i = 0; i < 6; i++)
        {
            Compare(model, step.call, twin, Loop(twin, theirs, maxGradNorm: 0.3), steps: 1);
            Array.ForEach(schedulers, scheduler => scheduler.step());
        }

        AssertOnOpenVino(step.Report(), "aten::nll_loss_backward");

        // Eager training goes on from the saved state as if it had run all along.
        using var saved = new MemoryStream();
        ours.save_state_dict(new BinaryWriter(saved));
        OptimizerHelper resumed = Optimizers[name](model.parameters());
        resumed.load_state_dict(new BinaryReader(new MemoryStream(saved.ToArray())));
        Compare(model, Loop(model, resumed), twin, Loop(twin, theirs), steps: 2);
    }

    [Theory]
    [InlineData(true)]
    [InlineData(false)]
    public void RollingBackToACheckpointWithALayerThatIsUsedTwice(bool whole)
    {
        (Model model, Model twin) = Pair(() => new Net<Tensor>(
            (parts, x) => parts[1].call(parts[0].call(parts[0].call(x).tanh())), Linear(6, 6), Dense()));
        (OptimizerHelper ours, OptimizerHelper theirs) =
            (optim.Adam(model.parameters()), optim.Adam(twin.parameters()));
        using var step = model.CompileStep(Loss, ours, Strict);
        using var fast = model.Compile(Strict);
        (Step compiled, Step eager) = (whole ? step.call : Loop(fast, ours), Loop(twin, theirs));
        Compare(model, compiled, twin, eager, steps: 3);
        using var saved = new MemoryStream();
        twin.save(new BinaryWriter(saved));
        theirs.save_state_dict(new BinaryWriter(saved));
        Compare(model, compiled, twin, eager, steps: 2);
        foreach ((Model net, OptimizerHelper optimizer) in new[] { (model, ours), (twin, theirs) })
        {
            using var reader = new BinaryReader(new MemoryStream(saved.ToArray()));
            net.load(reader);
            optimizer.load_state_dict(reader);
        }

        Compare(model, compiled, twin, eager, steps: 3);
        AssertOnOpenVino(whole ? step.Report() : fast.Report(), "aten::tanh_backward");
    }

    // On a CPU without units for bf16, OpenVINO computes it as f32.
    [Theory]
    [InlineData(true)]
    [InlineData(false)]
    public void Bf16TrainsFloat32MasterWeights(bool whole)
    {
        (Model model, Model twin) = Pair(Dense);
        OptimizerHelper optimizer = Sgd(model.parameters());
        using var step = model.CompileStep(Loss, optimizer, Strict with { Precision = "bf16" });
        using var fast = model.Compile(Strict with { Precision = "bf16" });
        (Step ours, Step eager) = (whole ? step.call : Loop(fast, optimizer), Loop(twin, Sgd(twin.parameters())));
        for (int i = 0; i < 10; i++)
        {
            (Tensor x, Tensor target) = (randn(8, 6), randint(3, [8]));
            Assert.Equal(eager(x, target).ToDouble(), ours(x, target).ToDouble(), 0.05);
        }

        Report report = whole ? step.Report() : fast.Report();
        Assert.True(report.Replays >= 4, report.ToString());
        Assert.True(
            report.Precision == "bf16" || report.Notes.Contains("This CPU has no bf16 arithmetic."), $"{report}");
        foreach ((Tensor weight, Tensor expected) in model.parameters().Zip(twin.parameters()))
        {
            Assert.Equal((float32, float32), (weight.dtype, weight.grad.dtype));
            Assert.True(weight.allclose(expected, rtol: 0, atol: 0.05 * Largest(expected)));
            Assert.False(weight.allclose(weight.to(bfloat16).to(float32), rtol: 0, atol: 0));
        }
    }

    [Fact]
    public void ExposesTheOutputAndTheNorm()
    {
        var model = new Net<(Tensor Logits, Tensor Size)>((parts, x) => (parts[0].call(x), x.abs().sum()), Dense());
        using var step = model.CompileStep(
            (y, target) => Loss(y.Logits, target), Sgd(model.parameters()), Strict, maxGradNorm: 1e-3);
        for (int i = 0; i < 4; i++)
        {
            (Tensor x, Tensor target) = (randn(8, 6), randint(3, [8]));
            (Tensor Logits, Tensor Size) expected = model.call(x);
            IList<Tensor> gradients = autograd.grad([Loss(expected.Logits, target)], [.. model.parameters()]);
            Tensor loss = step.call(x, target);
            Agree(expected, step.Output);
            Assert.Equal(cat([.. gradients.Select(each => each.flatten())]).norm().ToDouble(), step.GradNorm.Value, 1e-5);
            Assert.False(loss.requires_grad || step.Output.Logits.requires_grad);
        }

        AssertOnOpenVino(step.Report(), "aten::tanh_backward");
    }

    [Fact]
    public void CustomFunctionIsPartOfTheProgram()
    {
        (Model model, Model twin) = Pair(() => new Net<Tensor>(
            (parts, x) => parts[1].call(StraightThrough.apply(parts[0].call(x) * 3)), Linear(6, 6), Dense()));
        using var step = model.CompileStep(Loss, Sgd(model.parameters()), Strict);
        Compare(model, step.call, twin, Loop(twin, Sgd(twin.parameters())));
        AssertOnOpenVino(step.Report(), "aten::round");
    }

    [Fact]
    public void FreezingModesAndShortBatchesInMidRun()
    {
        (Model model, Model twin) = Pair(Cnn);
        using var step = model.CompileStep(Loss, Sgd(model.parameters()), Lenient);
        using var fast = model.Compile(Strict);
        Step eager = Loop(twin, Sgd(twin.parameters()));
        Action<Model>[] changes = [_ => { }, net => net.parameters().First().requires_grad = false, net => net.eval()];
        foreach (Action<Model> change in changes)
        {
            change(model);
            change(twin);
            long replays = step.Report().Replays;
            Compare(model, step.call, twin, eager, steps: 3);
            Assert.Equal(replays + 1, step.Report().Replays);
            Compare(model, step.call, twin, eager, steps: 1, batch: 3);
        }

        // A plan that has folded the weights sees the update.
        for (int i = 0; i < 2; i++)
        {
            Compare(model, step.call, twin, eager, steps: 1);
            using IDisposable mode = no_grad();
            ReplaysLikeEager(fast, twin.call, () => randn(4, 6));
        }
    }

    [Theory]
    [InlineData(true)]
    [InlineData(false)]
    public void BatchesOfManySizesShareAPlan(bool whole)
    {
        (Model model, Model twin) = Pair(Cnn);
        OptimizerHelper optimizer = Sgd(model.parameters());
        using var step = model.CompileStep(Loss, optimizer, Lenient);
        using var fast = model.Compile(Lenient);
        (Step ours, Step eager) = (whole ? step.call : Loop(fast, optimizer), Loop(twin, Sgd(twin.parameters())));
        Report Latest() => whole ? step.Report() : fast.Report();
        foreach (int batch in (int[])[5, 7, 9, 11, 13])
        {
            Compare(model, ours, twin, eager, steps: 1, batch);
        }

        Report before = Latest();
        Compare(model, ours, twin, eager, steps: 1, batch: 13);
        Assert.Equal(before.Traces, Latest().Traces);
        AssertOnOpenVino(Latest(), "aten::convolution_backward");
    }

    [Fact]
    public void TakesASequentialAndALossModuleAsTheyAre()
    {
        using var model = Sequential(Linear(6, 8), ReLU(), Dropout(0.1), Linear(8, 3));
        using var optimizer = optim.AdamW(model.parameters(), 0.05);
        using var step = model.CompileStep(CrossEntropyLoss(), optimizer, new() { Placement = Placement.OpenVino });
        (Tensor x, Tensor target) = (randn(4, 6), L(0, 1, 2, 1));
        for (int i = 0; i < 40; i++)
        {
            step.call(x, target);
        }

        Agree(target, step.Output.argmax(1));
        AssertOnOpenVino(step.Report(), "aten::threshold_backward");
    }

    [Fact]
    public void LossThatReadsAValueLeavesTheModelCompiled()
    {
        (Model model, Model twin) = Pair(Dense);
        List<float> losses = [];
        Tensor Logged(Tensor output, Tensor target)
        {
            Tensor loss = Loss(output, target);
            losses.Add(loss.item<float>());
            return loss;
        }

        using var step = model.CompileStep(Logged, Sgd(model.parameters()), Lenient);
        Compare(model, step.call, twin, Loop(twin, Sgd(twin.parameters())), steps: 8);
        Assert.Equal(8, losses.Count);
        Assert.Contains("aten::tanh_backward", step.Report().RanOnOpenVino.Keys);
    }

    [Fact]
    public void Lbfgs()
    {
        (Model model, Model twin) = Pair(Dense);
        using var step = model.CompileStep(Loss, optim.LBFGS(model.parameters(), 0.1, max_iter: 3), Strict);
        var optimizer = optim.LBFGS(twin.parameters(), 0.1, max_iter: 3);
        Step eager = (x, target) => optimizer.step(() =>
        {
            optimizer.zero_grad();
            Tensor loss = Loss(twin.call(x), target);
            loss.backward();
            return loss;
        });
        Compare(model, step.call, twin, eager, steps: 2);
        AssertOnOpenVino(step.Report(), "aten::tanh_backward");
        Assert.Throws<ExternalException>(() => step.call(randn(8, 6), full(8, 7L, int64)));
    }

    [Fact]
    public void BadInputIsEagersErrorAndChangesNoWeight()
    {
        (Model model, Model twin) = Pair(Dense);
        using var step = model.CompileStep(Loss, optim.Adam(model.parameters()), Lenient);
        Step eager = Loop(twin, optim.Adam(twin.parameters()));
        Compare(model, step.call, twin, eager, steps: 3);
        Tensor labels = full(8, 7L, int64);
        Assert.Contains("out of bounds", Assert.Throws<ExternalException>(() => step.call(randn(8, 6), labels)).Message);
        using (no_grad())
        {
            Assert.Throws<ExternalException>(() => step.call(randn(8, 6), labels * 0));
        }

        Compare(model, step.call, twin, eager, steps: 2);
        Assert.Throws<ArgumentOutOfRangeException>(() => model.CompileStep(Loss, Sgd([]), maxGradNorm: double.NaN));
    }
}

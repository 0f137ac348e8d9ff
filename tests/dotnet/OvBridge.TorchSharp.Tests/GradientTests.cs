using System.Runtime.InteropServices;

namespace OvBridge.Tests;

public sealed class GradientTests : TorchTest
{
    [Fact]
    public void EvalModelWithoutNoGradReplaysAndHasEagersGradients()
    {
        var model = Sequential(Linear(4, 4), BatchNorm1d(4), Tanh());
        model.eval();
        using var mode = enable_grad();
        using var fast = model.Compile(Strict);
        WarmUp(fast, () => fast.call(randn(3, 4, requires_grad: true)));

        // Two calls in a row share their weights, and the model changes mode before backward.
        Tensor x = randn(3, 4, requires_grad: true);
        (Tensor expected, Tensor actual) = (model.call(model.call(x)), Replay(fast, () => fast.call(fast.call(x))));
        model.train();
        Tensor[] sources = [x, .. model.parameters()];
        Agree(autograd.grad([expected.square().sum()], sources), autograd.grad([actual.square().sum()], sources));
        Assert.True(model.training);
    }

    [Fact]
    public void BackwardSeesTheCallAsItWasMade()
    {
        using var mode = enable_grad();
        (Tensor weight, Tensor shift, double scale) = (randn(3, requires_grad: true), ones(3), 2);
        using var fast = Bridge.Compile((Tensor x) => ((x + shift) * weight * scale, x + 1), Strict);
        WarmUp(fast, () => fast.call(randn(3)));
        Tensor x = T(1, 2, 3);
        (Tensor y, Tensor plain) = Replay(fast, () => fast.call(x));
        x.zero_();
        shift.Dispose();
        scale = 100;

        y.sum().backward();
        Agree(T(4, 6, 8), weight.grad);
        Assert.Equal((false, true, 100), (plain.requires_grad, shift.IsInvalid, scale));
        Assert.Contains("second time", Assert.Throws<ExternalException>(() => y.sum().backward()).Message);
    }

    [Fact]
    public void SecondDerivatives()
    {
        var model = Sequential(Linear(4, 4), Tanh());
        model.eval();
        using var mode = enable_grad();
        using var fast = model.Compile(Strict);
        WarmUp(fast, () => fast.call(randn(3, 4, requires_grad: true)));
        Tensor x = randn(3, 4, requires_grad: true);
        Tensor[] sources = [x, .. model.parameters()];
        IList<Tensor> Curvature(Tensor y)
        {
            IList<Tensor> slopes = autograd.grad([y.sum()], sources, retain_graph: true, create_graph: true);
            return autograd.grad([slopes[0].square().sum() + slopes[1].square().sum()], sources);
        }

        Agree(Curvature(model.call(model.call(x))), Curvature(Replay(fast, () => fast.call(fast.call(x)))));
    }

    [Fact]
    public void CustomBackward()
    {
        using var mode = enable_grad();
        Tensor weight = full(2, 3f, requires_grad: true);
        using var fast = Bridge.Compile((Tensor x) => StraightThrough.apply(x * weight).square(), Strict);
        WarmUp(fast, () => fast.call(randn(2)));
        Replay(fast, () => fast.call(T(0.4f, 1.1f))).sum().backward();
        Agree(T(0.8f, 6.6f), weight.grad);
    }

    [Fact]
    public void WeightWrittenBeforeBackwardIsAnErrorAsInEager()
    {
        var model = Mlp();
        using var fast = model.Compile(Strict);
        Tensor loss;
        using (enable_grad())
        {
            WarmUp(fast, () => fast.call(randn(3, 8)));
            loss = fast.call(randn(3, 8)).sum();
        }

        model.get_parameter("last.weight").add_(1);
        Assert.Contains(
            "modified by an inplace operation", Assert.Throws<ExternalException>(() => loss.backward()).Message);
    }

    [Fact]
    public void EvalModelGetsABackwardPlanOnceItIsDifferentiated()
    {
        var model = Mlp();
        using var fast = model.Compile(Strict);
        using var mode = enable_grad();
        for (int i = 0; i < 6; i++)
        {
            fast.call(randn(3, 8)).sum().backward();
        }

        Agree(full(4, 18f), model.get_parameter("last.bias").grad);
        Assert.Contains("aten::threshold_backward", fast.Report().RanOnOpenVino.Keys);
    }

    [Fact]
    public void BackwardInsideTheCallAccumulatesEveryTime()
    {
        using var mode = enable_grad();
        Tensor weight = ones(2, requires_grad: true);
        using var fast = Bridge.Compile(
            (Tensor x) =>
            {
                (x * weight).sum().backward();
                return x + 1;
            },
            Lenient);
        for (int i = 0; i < 5; i++)
        {
            fast.call(T(1, 2));
        }

        Agree(T(5, 10), weight.grad);
    }

    [Fact]
    public void WriteToAnInputJoinsItsHistory()
    {
        using var mode = enable_grad();
        using var fast = Bridge.Compile((Tensor x) => x.mul_(3).detach().sum(), Lenient);
        for (int i = 0; i < 4; i++)
        {
            Tensor leaf = ones(2, requires_grad: true);
            Tensor x = leaf * 2;
            fast.call(x);
            Agree(T(6, 6), autograd.grad([x.sum()], [leaf]));
        }
    }

    [Fact]
    public void CallThatTurnsGradientsOn()
    {
        Tensor weight = ones(2, requires_grad: true);
        using var fast = Bridge.Compile(
            (Tensor x) =>
            {
                using var mode = enable_grad();
                return x * weight;
            },
            Lenient);
        Assert.All(Enumerable.Range(0, 4), _ => Assert.True(fast.call(randn(2)).requires_grad));
    }
}

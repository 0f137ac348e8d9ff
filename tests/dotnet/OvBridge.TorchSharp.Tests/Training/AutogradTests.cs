using System.Runtime.InteropServices;

namespace OvBridge.Tests;

using Model = Module<Tensor, Tensor>;

/// <summary>A compiled model in the user's own loop.</summary>
public sealed class AutogradTests : TrainingTest
{
    private static readonly Dictionary<string, (Func<Model> Make, string Op)> Models = new()
    {
        ["cnn"] = (Cnn, "aten::convolution_backward"),
        ["transformer"] = (() => new Net<Tensor>(
            (parts, x) => parts[1].call(parts[0].call(x.view(-1, 2, 3).transpose(0, 1).repeat(1, 1, 2))[0]),
            TransformerEncoderLayer(6, 2, 8), Linear(6, 3)), "aten::native_layer_norm_backward"),
        ["embedding"] = (() => new Net<Tensor>(
            (parts, x) => parts[0].call(x.argmax(1)) * x[.., ..3], Embedding(6, 3)), "aten::embedding_dense_backward"),
        ["tied"] = (() => new Net<Tensor>(
            (parts, x) => parts[0].call(parts[0].call(x).tanh())[.., ..3], Linear(6, 6)), "aten::slice_backward"),
        ["frozen"] = (() =>
        {
            Model model = Dense();
            model.parameters().First().requires_grad = false;
            return model;
        }, "aten::tanh_backward"),
        ["unused"] = (() => new Net<Tensor>((parts, x) => parts[0].call(x), Dense(), Dense()), "aten::tanh_backward"),
        ["gru"] = (() => new Recurrent(lstm: false), "aten::sigmoid_backward"),
        ["lstm"] = (() => new Recurrent(lstm: true), "aten::select_backward"),
    };

    public static TheoryData<string> Names => [.. Models.Keys];

    [Theory]
    [MemberData(nameof(Names))]
    public void OwnLoopMatchesEager(string name)
    {
        (Model model, Model twin) = Pair(Models[name].Make);
        using var fast = model.Compile(Lenient);
        Compare(model, Loop(fast, Sgd(fast.parameters())), twin, Loop(twin, Sgd(twin.parameters())));
        AssertOnOpenVino(fast.Report(), Models[name].Op);
        Assert.Equal(6, fast.Report().Replays);
    }

    [Theory]
    [MemberData(nameof(Names))]
    public void StepMatchesEager(string name)
    {
        (Model model, Model twin) = Pair(Models[name].Make);
        using var step = model.CompileStep(Loss, Sgd(model.parameters()), Lenient);
        Compare(model, step.call, twin, Loop(twin, Sgd(twin.parameters())));
        AssertOnOpenVino(step.Report(), Models[name].Op);
        Assert.Equal(3, step.Report().Replays);
    }

    [Fact]
    public void ShortBatchesAndEvaluationBetweenEpochs()
    {
        (Model model, Model twin) = Pair(Cnn);
        using var fast = model.Compile(Lenient);
        (Step step, Step eager) = (Loop(fast, Sgd(fast.parameters())), Loop(twin, Sgd(twin.parameters())));
        for (int epoch = 0; epoch < 3; epoch++)
        {
            fast.train();
            twin.train();
            Compare(model, step, twin, eager, steps: 3);
            Compare(model, step, twin, eager, steps: 1, batch: 5);
            fast.eval();
            twin.eval();
            using IDisposable mode = no_grad();
            ReplaysLikeEager(fast, twin.call, () => randn(4, 6));
        }

        fast.train();
        Replay(fast, () => step(randn(8, 6), randint(3, [8])));
    }

    [Fact]
    public void TwoCallsShareOneBackwardPassAndAccumulate()
    {
        (Model model, Model twin) = Pair(() => Sequential(Linear(6, 6, hasBias: false), BatchNorm1d(6), Tanh()));
        using var fast = model.Compile(Strict);
        static Step Twice(Model net) => (x, target) =>
        {
            Tensor loss = Loss(net.call(net.call(x)), target);
            loss.backward();
            return loss.detach();
        };

        Compare(model, Twice(fast), twin, Twice(twin));
        AssertOnOpenVino(fast.Report(), "aten::native_batch_norm_backward", compiles: 2);
    }

    [Fact]
    public void OutputsThatFeedEachOtherOrGetNoGradient()
    {
        var model = new Net<(Tensor Hidden, Tensor Main, Tensor Spare)>(
            (parts, x) =>
            {
                Tensor hidden = parts[0].call(x).tanh();
                return (hidden, parts[1].call(hidden), parts[2].call(hidden));
            },
            Linear(6, 4), Linear(4, 3), Linear(4, 2));
        using var fast = model.Compile(Strict);
        WarmUp(fast, () => fast.call(randn(3, 6)));
        IList<Tensor> Slopes((Tensor Hidden, Tensor Main, Tensor Spare) y) => autograd.grad(
            [y.Main.square().sum() + y.Hidden.sum()], [y.Hidden, .. model.parameters()], allow_unused: true);

        Tensor x = randn(3, 6);
        IList<Tensor> found = Slopes(Replay(fast, () => fast.call(x)));
        Assert.Equal([false, false, false, false, false, true, true], found.Select(each => each.IsInvalid));
        Agree(Slopes(model.call(x)).Take(5), found.Take(5));
    }

    [Fact]
    public void SecondDerivativeRunsEagerlyWithTheSameMaskAndIsReported()
    {
        (Model model, Model twin) = Pair(() => Sequential(Linear(6, 4), Dropout(0.5), BatchNorm1d(4), Tanh()));
        using var fast = model.Compile(Lenient);
        static Step Penalised(Model net) => (given, _) =>
        {
            Tensor x = given.clone().requires_grad_();
            Tensor y = net.call(x).square().sum();
            Tensor loss = y + autograd.grad([y], [x], retain_graph: true, create_graph: true)[0].square().sum();
            loss.backward();
            return loss.detach();
        };

        Compare(model, Penalised(fast), twin, Penalised(twin));
        Assert.True(fast.Report().Replays > 0);
        Assert.Contains(fast.Report().FellBack, row => row.Cause.Contains("second derivative"));
    }

    [Fact]
    public void CustomFunctionRunsBetweenCompiledChildren()
    {
        (Model model, Model twin) = Pair(() => new Net<Tensor>(
            (parts, x) => parts[1].call(StraightThrough.apply(parts[0].call(x) * 3)), Linear(6, 6), Dense()));
        using var fast = model.Compile(Lenient);
        Compare(model, Loop(fast, Sgd(fast.parameters())), twin, Loop(twin, Sgd(twin.parameters())));
        Assert.Contains(fast.Report().FellBack, row => row.Cause.Contains("custom autograd function"));
        Assert.Contains("aten::tanh_backward", fast.Report().RanOnOpenVino.Keys);
    }

    [Fact]
    public void WriteThroughAViewOfAnInputWithAHistory()
    {
        static Tensor Shifted(Tensor x)
        {
            Tensor y = x.sin();
            y[..2].add_(x[0]).mul_(2);
            return y.tanh();
        }

        using var fast = Bridge.Compile<Tensor, Tensor>(Shifted, Strict);
        Tensor leaf = randn(3, 4, requires_grad: true);
        WarmUp(fast, () => fast.call(leaf * 2));
        Agree(
            autograd.grad([Shifted(leaf * 3).sum()], [leaf]),
            Replay(fast, () => autograd.grad([fast.call(leaf * 3).sum()], [leaf])));
    }

    [Fact]
    public void MisusesOfTheGraphFailAsInEager()
    {
        Model model = Dense();
        using var fast = model.Compile(Strict);
        WarmUp(fast, () => fast.call(randn(3, 6)));
        Tensor loss = fast.call(randn(3, 6)).sum();
        loss.backward();
        Assert.Contains("second time", Assert.Throws<ExternalException>(() => loss.backward()).Message);

        loss = fast.call(randn(3, 6)).sum();
        Sgd(model.parameters()).step();
        Assert.Contains("modified by an inplace", Assert.Throws<ExternalException>(() => loss.backward()).Message);
    }

    [Fact]
    public void ARetainedGraphServesTwoLossesUntilItsInputIsOverwritten()
    {
        (Model model, Model twin) = Pair(Dense);
        using var fast = model.Compile(Strict);
        static Step Twice(Model net) => (x, target) =>
        {
            Tensor input = x.clone(), output = net.call(input), loss = Loss(output, target);
            loss.backward(retain_graph: true);
            output.square().mean().backward(retain_graph: true);
            input.mul_(2);
            Tensor[] first = [net.parameters().First()];
            Assert.Contains("inplace", Assert.Throws<ExternalException>(() => loss.backward(inputs: first)).Message);
            return loss.detach();
        };

        Compare(model, Twice(fast), twin, Twice(twin));
        AssertOnOpenVino(fast.Report(), "aten::tanh_backward");
    }

    [Fact]
    public void BackwardOutlivesTheCompiledModel()
    {
        Model model = Dense();
        (Tensor x, Tensor loss) = (randn(3, 6), null);
        using (var fast = model.Compile(Strict))
        {
            WarmUp(fast, () => fast.call(x));
            loss = fast.call(x).square().sum();
        }

        Tensor[] weights = [.. model.parameters()];
        Agree(autograd.grad([model.call(x).square().sum()], weights), autograd.grad([loss], weights));
    }

    private sealed class Recurrent : Model
    {
        private readonly TorchSharp.Modules.GRU gru;
        private readonly TorchSharp.Modules.LSTM lstm;

        public Recurrent(bool lstm) : base("recurrent")
        {
            (gru, this.lstm) = lstm ? (null, LSTM(2, 3)) : (GRU(2, 3), (TorchSharp.Modules.LSTM)null);
            RegisterComponents();
        }

        public override Tensor forward(Tensor x)
        {
            Tensor steps = x.view(-1, 3, 2).transpose(0, 1);
            return (gru?.call(steps).Item1 ?? lstm.call(steps).Item1)[-1];
        }
    }
}

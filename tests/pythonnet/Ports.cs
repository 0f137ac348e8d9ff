using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

namespace Ports;

/// <summary>A port of the tests' Block, with one of the mistakes that ports have.</summary>
public sealed class Block : Module<Tensor, Tensor>
{
    private readonly Module<Tensor, Tensor> body;
    private readonly Module<Tensor, Tensor> head;
    private readonly string mistake;

    public Block(int width, string mistake = "") : base(nameof(Block))
    {
        this.mistake = mistake;
        double eps = mistake == "eps" ? 0.1 : 1e-5;
        body = Sequential(
            Linear(width, width), ReLU(inplace: true), LayerNorm([width], eps), Dropout());
        head = Linear(width, 3);
        RegisterComponents();
    }

    public override Tensor forward(Tensor x)
    {
        Tensor logits = head.call(mistake == "residual" ? body.call(x) : x + body.call(x));
        return mistake == "shape" ? logits.flatten() : logits;
    }
}

public sealed record Parts(Tensor Sum, Dictionary<string, Tensor> Named, (Tensor, long) Pair);

public sealed class Structured() : Module<Tensor[], (Tensor, Tensor), double, Parts>(nameof(Structured))
{
    public override Parts forward(Tensor[] list, (Tensor, Tensor) pair, double scale) =>
        new(stack(list).sum(dim: 0) * scale, new() { ["first"] = pair.Item1.add_(1) }, (pair.Item2, list.Length));
}

/// <summary>State that only C# can see.</summary>
public sealed class Counter() : Module<Tensor, Tensor>(nameof(Counter))
{
    private int calls;

    public override Tensor forward(Tensor x) => x * ++calls;
}

public static class Factories
{
    public static Sequential Recurrent() => Sequential(("reader", new Reader()));

    public static string NoModule() => "";

    private sealed class Reader : Module<Tensor, Tensor>
    {
        private readonly LSTM lstm = LSTM(4, 5);

        public Reader() : base(nameof(Reader)) => RegisterComponents();

        public override Tensor forward(Tensor x) => lstm.call(x).Item1;
    }
}

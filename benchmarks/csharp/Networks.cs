using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

namespace Benchmarks;

/// <summary>64 to 512 channels.</summary>
internal sealed class UNet : Module<Tensor, Tensor>
{
    private readonly ModuleList<Sequential> down = new(Block(3, 64), Block(64, 128), Block(128, 256), Block(256, 512));
    private readonly ModuleList<ConvTranspose2d> grow = new(Grow(256), Grow(128), Grow(64));
    private readonly ModuleList<Sequential> up = new(Block(512, 256), Block(256, 128), Block(128, 64));
    private readonly Conv2d head = Conv2d(64, 2, 1);

    public UNet() : base(nameof(UNet)) => RegisterComponents();

    public override Tensor forward(Tensor x)
    {
        Stack<Tensor> skips = [];
        foreach (Sequential block in down)
        {
            skips.Push(block.call(skips.Count == 0 ? x : functional.max_pool2d(skips.Peek(), 2)));
        }
        x = skips.Pop();
        for (int i = 0; i < up.Count; i++)
        {
            x = up[i].call(cat([skips.Pop(), grow[i].call(x)], 1));
        }
        return head.call(x);
    }

    private static ConvTranspose2d Grow(long width) => ConvTranspose2d(2 * width, width, 2, stride: 2);

    private static Sequential Block(long from, long to) => Sequential(
        Conv2d(from, to, 3, padding: 1), BatchNorm2d(to), ReLU(), Conv2d(to, to, 3, padding: 1), BatchNorm2d(to), ReLU());
}

internal sealed class Recurrent : Module<Tensor, Tensor>
{
    private readonly LSTM lstm = LSTM(128, 256, 2, batchFirst: true);

    public Recurrent() : base(nameof(Recurrent)) => RegisterComponents();

    public override Tensor forward(Tensor x) => lstm.call(x).Item1;
}

internal sealed class PlusOne() : Module<Tensor, Tensor>(nameof(PlusOne))
{
    public override Tensor forward(Tensor x) => x + 1;
}

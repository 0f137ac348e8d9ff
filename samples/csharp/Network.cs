using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

namespace Digits;

internal static class Network
{
    private const int Width = 32;
    private const int Epochs = 6;

    public static Module<Tensor, Tensor> Train(Digit[] digits)
    {
        random.manual_seed(0);
        var model = Sequential(
            Conv2d(1, Width, 3, padding: 1), new Block(), new Block(), MaxPool2d(2), Flatten(), Linear(Width * 16, 10));
        using var optimizer = optim.Adam(model.parameters());
        using Tensor images = tensor(digits.SelectMany(digit => digit.Pixels).ToArray(), [digits.Length, 1, 8, 8]);
        using Tensor labels = tensor(digits.Select(digit => digit.Label).ToArray());
        for (int epoch = 0; epoch < Epochs; epoch++)
        {
            using var scope = NewDisposeScope();
            foreach (Tensor batch in randperm(digits.Length).split(64))
            {
                using var step = NewDisposeScope();
                optimizer.zero_grad();
                functional.cross_entropy(model.call(images[batch]), labels[batch]).backward();
                optimizer.step();
            }
        }
        model.eval();
        return model;
    }

    private sealed class Block : Module<Tensor, Tensor>
    {
        private readonly Module<Tensor, Tensor> body = Sequential(
            Conv2d(Width, Width, 3, padding: 1, bias: false),
            BatchNorm2d(Width),
            ReLU(),
            Conv2d(Width, Width, 3, padding: 1, bias: false),
            BatchNorm2d(Width));

        public Block() : base(nameof(Block)) => RegisterComponents();

        public override Tensor forward(Tensor x) => (x + body.call(x)).relu();
    }
}

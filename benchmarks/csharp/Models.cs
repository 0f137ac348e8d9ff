using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;
using Vision = TorchSharp.torchvision.models;

namespace Benchmarks;

internal static class Models
{
    public static Tensor Image() => randn(1, 3, 224, 224);

    /// <summary>A model in evaluation mode, and what makes its inputs.</summary>
    public static (Module<Tensor, Tensor> Model, Func<Tensor> Sample) Make(string name)
    {
        (Module<Tensor, Tensor> Model, long[] Sizes) made = name switch
        {
            "add" => (new PlusOne(), [16]),
            "mlp" => (Sequential(Linear(64, 128), ReLU(), Linear(128, 128), ReLU(), Linear(128, 10)), [1, 64]),
            "lstm" => (new Recurrent(), [1, 64, 128]),
            "unet" => (Cnn(name), [1, 3, 256, 256]),
            _ => (Cnn(name), [1, 3, 224, 224]),
        };
        made.Model.eval();
        return (made.Model, () => randn(made.Sizes));
    }

    /// <summary>An untrained network with real batch-norm statistics, so that its output depends on its input.</summary>
    public static Module<Tensor, Tensor> Cnn(string name)
    {
        Module<Tensor, Tensor> model = name switch
        {
            "resnet18" => Vision.resnet18(),
            "resnet50" => Vision.resnet50(),
            "mobilenet_v2" => Vision.mobilenet_v2(),
            "mobilenet_v3_small" => Vision.mobilenet_v3_small(),
            "vgg16" => (Sequential)Vision.vgg16().children().First(),
            "unet" => new UNet(),
            _ => throw new ArgumentException($"There is no case named {name}."),
        };
        foreach (BatchNorm2d norm in model.modules().OfType<BatchNorm2d>())
        {
            norm.momentum = 1;
        }
        using var scope = NewDisposeScope();
        model.call(randn(2, 3, 224, 224));
        model.eval();
        return model;
    }
}

/// <summary>A TransformerEncoder of MiniLM's size, over tokens in which 0 is padding.</summary>
internal sealed class Encoder : Module<Tensor, Tensor>
{
    private readonly Embedding embedding = Embedding(30522, 384);
    private readonly TransformerEncoder encoder =
        TransformerEncoder(TransformerEncoderLayer(384, 12, 1536, activation: Activations.GELU), 6);

    public Encoder() : base(nameof(Encoder))
    {
        RegisterComponents();
        eval();
    }

    public override Tensor forward(Tensor tokens) =>
        encoder.call(embedding.call(tokens).transpose(0, 1), null!, tokens.eq(0));
}

using static TorchSharp.torch;
using static TorchSharp.torch.nn;

namespace Port;

/// <summary>The twin of the class in train.py. Its fields have the names of that one's attributes.</summary>
public sealed class Classifier : Module<Tensor, Tensor>
{
    private readonly Module<Tensor, Tensor> hidden = Linear(64, 48);
    private readonly Module<Tensor, Tensor> norm = LayerNorm([48]);
    private readonly Module<Tensor, Tensor> head = Linear(48, 10);

    public Classifier() : base(nameof(Classifier)) => RegisterComponents();

    public override Tensor forward(Tensor pixels) => head.call(functional.gelu(norm.call(hidden.call(pixels / 16))));
}

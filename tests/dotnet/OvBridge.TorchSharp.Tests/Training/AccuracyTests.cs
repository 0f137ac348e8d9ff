using System.IO.Compression;
using TorchSharp.Modules;
using Xunit.Abstractions;

namespace OvBridge.Tests;

using Model = Module<Tensor, Tensor>;

/// <summary>An epoch of Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), from Debian's dataset-fashion-mnist.</summary>
[Trait("Category", "Slow")]
public sealed class AccuracyTests(ITestOutputHelper output) : TrainingTest
{
    private const string Folder = "/usr/share/datasets/fashion-mnist";
    private const int Batch = 128; // The last one is short.

    [FactWithData]
    public void ConvolutionalNetwork() => ReachesEagersAccuracy(
        () => Sequential(Block(1, 8), Block(8, 16), Flatten(), Dropout(0.1), Linear(784, 10)));

    [FactWithData]
    public void Transformer() => ReachesEagersAccuracy(() => new PatchTransformer());

    private static Sequential Block(long from, long to) =>
        Sequential(Conv2d(from, to, 3, padding: 1, bias: false), BatchNorm2d(to), ReLU(), MaxPool2d(2));

    private static (Tensor Images, Tensor Labels) Read(string part)
    {
        Tensor Values(string name, int header)
        {
            using var file = new GZipStream(File.OpenRead($"{Folder}/{part}-{name}-ubyte.gz"), CompressionMode.Decompress);
            using var bytes = new MemoryStream();
            file.CopyTo(bytes);
            return tensor(bytes.ToArray()[header..]);
        }

        return ((Values("images-idx3", 16).view(-1, 1, 28, 28).to(float32) / 127.5) - 1, Values("labels-idx1", 8).to(int64));
    }

    private static double AccuracyAfterAnEpoch(Model model, OptimizerHelper optimizer, Step step)
    {
        using DisposeScope epoch = NewDisposeScope();
        (Tensor images, Tensor labels) = Read("train");
        Tensor[] batches = Seeded(0, () => randperm(labels.numel()).split(Batch));
        var scheduler = optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps: batches.Length + 1);
        foreach (Tensor chosen in batches)
        {
            using DisposeScope scope = NewDisposeScope();
            step(images[chosen], labels[chosen]);
            scheduler.step();
        }

        (images, labels) = Read("t10k");
        model.eval();
        using IDisposable mode = no_grad();
        Tensor predicted = cat([.. images.split(500).Select(part => model.call(part).argmax(1))]);
        return 100 * predicted.eq(labels).to(float32).mean().ToDouble();
    }

    private void ReachesEagersAccuracy(Func<Model> make)
    {
        (Model Model, OptimizerHelper Optimizer) Fresh()
        {
            Model model = Seeded(1, make);
            return (model, optim.AdamW(model.parameters()));
        }

        (Model model, OptimizerHelper optimizer) = Fresh();
        double expected = AccuracyAfterAnEpoch(model, optimizer, Loop(model, optimizer));
        Assert.True(expected > 75, $"{expected}");
        void Check(string way, double found, Report report)
        {
            output.WriteLine($"{way}: {found:F2}% against eager's {expected:F2}%");
            Assert.Equal(expected, found, 0.5);
            Assert.True(report.Compiles == 1 && report.Replays > 460, report.ToString());
            Assert.All(report.FellBack, row => Assert.Equal("aten::bernoulli_", row.Op));
        }

        (model, optimizer) = Fresh();
        using var step = model.CompileStep(Loss, optimizer, Lenient);
        Check("CompileStep", AccuracyAfterAnEpoch(model, optimizer, step.call), step.Report());

        (model, optimizer) = Fresh();
        using var fast = model.Compile(Lenient);
        Check("Compile", AccuracyAfterAnEpoch(model, optimizer, Loop(fast, optimizer)), fast.Report());
    }

    private sealed class FactWithDataAttribute : FactAttribute
    {
        public FactWithDataAttribute() => Skip = Directory.Exists(Folder) ? null : "dataset-fashion-mnist is not installed";
    }

    private sealed class PatchTransformer : Model
    {
        private readonly Conv2d patches = Conv2d(1, 32, 7, stride: 7);
        private readonly Parameter places = Parameter(randn(16, 1, 32));
        private readonly Sequential blocks = Sequential(EncoderBlock(), EncoderBlock());
        private readonly Linear head = Linear(32, 10);

        public PatchTransformer() : base("transformer") => RegisterComponents();

        public override Tensor forward(Tensor x) =>
            head.call(blocks.call(patches.call(x).flatten(2).permute(2, 0, 1) + places).mean([0]));

        private static TransformerEncoderLayer EncoderBlock() => TransformerEncoderLayer(32, 2, 64, 0, Activations.GELU);
    }
}

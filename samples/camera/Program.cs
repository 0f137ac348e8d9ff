// Trains a network to tell shapes apart, and exports all that a device does with a camera frame as one model:
//
//   Camera shapes.blob
//   ovbridge-run shapes.blob frame.npy --labels classes
using Camera;
using OvBridge;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

if (args is not [string path])
{
    Console.Error.WriteLine("Usage: Camera shapes.blob");
    return 2;
}

random.manual_seed(0);
using var network = Sequential(
    Stage(3, 16), Stage(16, 32), Stage(32, 32), AdaptiveAvgPool2d(1), Flatten(), Linear(32, Scenes.Labels.Length));
using var optimizer = optim.Adam(network.parameters(), lr: 0.005);
var (frames, labels) = Scenes.Draw(512);
using Tensor images = Prepare(frames);
for (int step = 0; step < 150; step++)
{
    using var scope = NewDisposeScope();
    Tensor batch = randint(images.size(0), [32]);
    optimizer.zero_grad();
    functional.cross_entropy(network.call(images[batch]), labels[batch]).backward();
    optimizer.step();
}
network.eval();

Bridge.Export((Tensor frame) => Classify(frame), path, frames[0], new()
{
    Dynamic = [new(Argument: 0, Dim: 0, Low: 24, High: 2160), new(Argument: 0, Dim: 1, Low: 32, High: 3840)],
    Metadata = new Dictionary<string, string> { ["labels"] = string.Join('\n', Scenes.Labels) },
});
Console.WriteLine($"Exported {path}");
return 0;

// From uint8 pixels of [height, width, RGB] to the two likeliest classes.
Guesses Classify(Tensor frame)
{
    var (scores, classes) = network.call(Prepare(frame.unsqueeze(0)))[0].softmax(0).topk(2);
    return new Guesses(scores, classes);
}

// Training and the device share this code, so they cannot drift apart.
static Tensor Prepare(Tensor frames)
{
    Tensor pixels = frames.permute(0, 3, 1, 2).to(ScalarType.Float32);
    Tensor small = functional.interpolate(pixels, [24, 32], mode: InterpolationMode.Bilinear, align_corners: false);
    return ((small / 255) - 0.45) / 0.225;
}

static Module<Tensor, Tensor> Stage(long from, long to) =>
    Sequential(Conv2d(from, to, 3, padding: 1), BatchNorm2d(to), ReLU(), MaxPool2d(2));

internal sealed record Guesses(Tensor scores, Tensor classes);

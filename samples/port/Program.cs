// Runs the weights that train.py saved. Each line of the input holds an image's 64 pixels, between commas.
using OvBridge;
using Port;
using static TorchSharp.torch;

if (args is not [string weights])
{
    Console.Error.WriteLine("Usage: Port weights.dat < images.csv");
    return 2;
}

using var model = new Classifier();
model.load(weights).eval();
using var fast = model.Compile(new() { Fallback = false });
using var noGrad = no_grad();
while (Console.ReadLine() is { } line)
{
    using var scope = NewDisposeScope();
    Tensor pixels = tensor(Array.ConvertAll(line.Split(','), int.Parse), ScalarType.Float32);
    Console.WriteLine(fast.call(pixels).argmax().item<long>());
}
Console.Error.WriteLine($"OpenVINO served {fast.Report().Replays} calls.");
return 0;

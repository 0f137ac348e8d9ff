// Trains a small residual network on handwritten digits, compiles it and exports it; or runs an exported file.
using System.Diagnostics;
using Digits;
using OvBridge;
using static TorchSharp.torch;

if (args is not [("train" or "run") and string command, string data, string path])
{
    Console.Error.WriteLine("Usage: Digits train|run digits.csv.gz model.xml");
    return 2;
}
Digit[] digits = Digit.Read(data, heldOut: true);
return command == "train" ? TrainAndExport() : RunFile();

int TrainAndExport()
{
    Console.WriteLine("C#: training a residual network with TorchSharp");
    using var model = Network.Train(Digit.Read(data, heldOut: false));
    using var noGrad = no_grad();

    using var fast = model.Compile(new() { Fallback = false });

    var (expected, eagerTime) = Evaluate("eager", pixels => Classify(model, pixels));
    var (actual, fastTime) = Evaluate("ovbridge", pixels => Classify(fast, pixels));
    float[] reference = [.. expected.SelectMany(logits => logits)];
    float difference = actual.SelectMany(logits => logits).Zip(reference, (a, b) => Math.Abs(a - b)).Aggregate(Math.Max)
        / reference.Max(Math.Abs);
    int agreeing = actual.Zip(expected).Count(pair => Label(pair.First) == Label(pair.Second));
    Console.Write($"  {eagerTime / fastTime:F1}x as fast; {agreeing} of {digits.Length} labels agree; ");
    Console.WriteLine($"logits differ by {difference:0.0e00} of the largest");
    if (!(difference <= 1e-4))
    {
        Console.Error.WriteLine("The compiled model does not agree with eager.");
        return 1;
    }

    using Tensor example = zeros(1, 1, 8, 8);
    model.Export(path, example, new() { Overwrite = true });
    Console.WriteLine($"  exported {path}");
    return 0;
}

int RunFile()
{
    Console.WriteLine($"C#: running {path}");
    using var loaded = OvModel.Load(path);
    Evaluate("loaded", pixels =>
    {
        var logits = new float[10];
        loaded.Run<float, float>(pixels, logits);
        return logits;
    });
    return 0;
}

// Classifies the held-out images one at a time.
(float[][] Logits, double Microseconds) Evaluate(string name, Func<float[], float[]> classify)
{
    float[][] logits = [];
    double microseconds = 0;
    for (int pass = 0; pass < 3; pass++) // The first passes warm up.
    {
        var clock = Stopwatch.StartNew();
        logits = Array.ConvertAll(digits, digit => classify(digit.Pixels));
        microseconds = clock.Elapsed.TotalMicroseconds / digits.Length;
    }
    double accuracy = digits.Zip(logits).Average(pair => pair.First.Label == Label(pair.Second) ? 1 : 0);
    Console.WriteLine($"  {name,-9} accuracy {accuracy:0.0%}, {microseconds,4:F0} us an image");
    return (logits, microseconds);
}

static float[] Classify(nn.Module<Tensor, Tensor> model, float[] pixels)
{
    using var scope = NewDisposeScope();
    return model.call(tensor(pixels, [1, 1, 8, 8])).data<float>().ToArray();
}

static int Label(float[] logits) => Array.IndexOf(logits, logits.Max());

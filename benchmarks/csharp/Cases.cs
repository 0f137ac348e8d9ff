using System.Diagnostics;
using OvBridge;
using static TorchSharp.torch;
using Model = TorchSharp.torch.nn.Module<TorchSharp.torch.Tensor, TorchSharp.torch.Tensor>;

namespace Benchmarks;

internal sealed record Job(string[] Cases, string? Peer, string Openvino, Dictionary<string, long[][][]> Sentences);

/// <summary>The twin of Row in table.py.</summary>
internal sealed record Row(
    string Case, string Language, double Eager, double Ovbridge, double? Peer, double Error, long Compiles, bool OnOpenvino,
    double Tolerance = 1e-4);

/// <summary>The C# cases. Each calls OvBridge as a user would, with default options.</summary>
internal static class Cases
{
    private const int MaxWarmUpCalls = 10;

    public static IEnumerable<Row> Measure(string name, Job job) => name switch
    {
        "start-up" => [StartUp()],
        "sentences" => Varying(job.Sentences),
        "short" => ShortCalls.Measure(),
        "pipeline" => [Pipeline()],
        _ when name.Split('-') is [var model, "auto"] => [Automatic(model)],
        _ when name.StartsWith("train-", StringComparison.Ordinal) => Training.Measure(name),
        _ when name.Split('-') is [var precision and ("int8" or "bf16"), var cnn] => [Lowered(precision, cnn, job.Peer)],
        _ => [Steady(name, job.Peer)],
    };

    /// <summary>The baseline is the converter's IR, or our own graph without rewrites where there is none.</summary>
    private static Row Steady(string name, string? peerFolder)
    {
        string[] parts = [.. name.Split('-'), ""];
        (Model model, Func<Tensor> sample) = Models.Make(parts[0]);
        Tensor[] x = [sample()];
        using var fast = model.Compile(new() { Rewrites = parts[1] != "plain", Fallback = parts[1] != "strict" });
        WarmUp(fast, fast.Report, x);
        string file = Path.Combine(peerFolder ?? "", $"{parts[0]}.xml");
        using Peer? peer = peerFolder is not null && File.Exists(file) ? new Peer(file, x[0].bytes) : null;
        using var plain = model.Compile(new() { Rewrites = false });
        Action? baseline = peer is null ? null : peer.Infer;
        if (peer is null && parts[1] == "" && name != "add")
        {
            WarmUp(plain, plain.Report, x);
            baseline = () => Serve(plain, x);
        }
        Times times = Timing.Compare(() => Serve(model, x), () => Serve(fast, x), baseline);
        return Checked(name, times, model, fast, fast.Report, [sample()]);
    }

    private static Row Automatic(string name)
    {
        (Model model, Func<Tensor> sample) = Models.Make(name);
        Tensor[] x = [sample()];
        using var fast = model.Compile(new() { Precision = "auto", Calibration = Enumerable.Range(0, 16).Select(_ => sample()) });
        WarmUp(fast, fast.Report, x);
        Times times = Timing.Compare(() => Serve(model, x), () => Serve(fast, x), rounds: 2);
        return CheckedAgainstGate($"{name}-auto", times, model, fast, fast.Report, sample());
    }

    /// <summary>A parallel eager op, then a compiled ResNet-18. The baseline is the sum of the two on their own.</summary>
    private static Row Pipeline()
    {
        Model model = Models.Cnn("resnet18");
        Tensor photo = randn(1, 3, 480, 640);
        Tensor[] x = [Models.Image()];
        using var fast = model.Compile();
        WarmUp(fast, fast.Report, x);
        void Run(Model? network)
        {
            using var scope = NewDisposeScope();
            Tensor image = nn.functional.interpolate(photo, [224, 224], mode: InterpolationMode.Bilinear, align_corners: false);
            network?.call(image);
        }
        Times times = Timing.Compare(() => Run(model), () => Run(fast), () => Serve(fast, x));
        double apart = times.Peer!.Value + Timing.Median(Timing.Block(() => Run(null), 0.06));
        return Checked("pipeline", times with { Peer = apart }, model, fast, fast.Report, [Models.Image()]);
    }

    /// <summary>With the gate open. </summary>
    private static Row Lowered(string precision, string cnn, string? peerFolder)
    {
        Model model = Models.Cnn(cnn);
        Tensor[] x = [Models.Image()];
        using var fast = model.Compile(new()
        {
            Precision = precision,
            Calibration = Enumerable.Range(0, 8).Select(_ => Models.Image()),
            MaxError = double.PositiveInfinity,
        });
        WarmUp(fast, fast.Report, x);
        (string file, string arithmetic) = precision == "int8" ? ($"{cnn}_int8.xml", "f32") : ($"{cnn}.xml", precision);
        using Peer? peer = peerFolder is null ? null : new Peer(Path.Combine(peerFolder, file), x[0].bytes, arithmetic);
        Times times = Timing.Compare(() => Serve(model, x), () => Serve(fast, x), peer is null ? null : peer.Infer, rounds: 4);
        return CheckedAgainstGate($"{precision}-{cnn}", times, model, fast, fast.Report, Models.Image());
    }

    /// <summary>On a new input, the L2 error must be near what the gate has reported.</summary>
    private static Row CheckedAgainstGate(string name, Times times, Model model, Model fast, Func<Report> report, Tensor x)
    {
        Tensor expected = model.call(x);
        return Checked(name, times, model, fast, report, [x]) with
        {
            Error = ((fast.call(x) - expected).norm() / expected.norm()).item<float>(),
            Tolerance = Math.Max(2 * report().Error, 1e-4),
        };
    }

    /// <summary>From an eager ResNet-50 to the first compiled result. As the first case, it loads OpenVINO too.</summary>
    private static Row StartUp()
    {
        Model model = Models.Cnn("resnet50");
        Tensor[] x = [Models.Image()];
        double eager = Timing.Median(Timing.Block(() => Serve(model, x), 1));
        var clock = Stopwatch.StartNew();
        using var fast = model.Compile();
        WarmUp(fast, fast.Report, x);
        return Checked("start-up", new Times(eager, clock.Elapsed.TotalSeconds), model, fast, fast.Report, [Models.Image()]);
    }

    /// <summary>One compiled encoder on batches of every size and length. A call is a pass over all the sentences.</summary>
    private static IEnumerable<Row> Varying(Dictionary<string, long[][][]> sentences)
    {
        var model = new Encoder();
        using var fast = model.Compile(new() { Dynamic = [new(0, 0, 1, 8), new(0, 1, 1, 128)] });
        foreach ((string kind, long[][][] batches) in sentences)
        {
            Tensor[] samples = Array.ConvertAll(batches, rows => stack(rows.Select(row => tensor(row))));
            Times times = Timing.Compare(() => Serve(model, samples), () => Serve(fast, samples), rounds: 2);
            yield return Checked($"sentences, {kind}", times, model, fast, fast.Report, samples);
        }
    }

    private static void Serve(Model model, Tensor[] samples)
    {
        foreach (Tensor x in samples)
        {
            using var scope = NewDisposeScope();
            model.call(x);
        }
    }

    /// <summary>Calls until a compiled plan has served a call.</summary>
    private static void WarmUp(Model fast, Func<Report> report, Tensor[] x)
    {
        for (int call = 0; call < MaxWarmUpCalls && report().Replays == 0; call++)
        {
            Serve(fast, x);
        }
    }

    /// <summary>Checks the outputs, and notes where they were computed.</summary>
    private static Row Checked(string name, Times times, Model model, Model fast, Func<Report> report, Tensor[] samples)
    {
        long replays = report().Replays;
        double error = 0;
        foreach (Tensor x in samples)
        {
            using var scope = NewDisposeScope();
            Tensor expected = model.call(x);
            error = Math.Max(error, ((fast.call(x) - expected).abs().max() / expected.abs().max()).item<float>());
        }
        Report after = report();
        bool onOpenvino = after.Replays - replays == samples.Length && after.FellBack.Count == 0;
        return new Row(name, "C#", times.Eager, times.Ovbridge, times.Peer, error, after.Compiles, onOpenvino);
    }
}

using System.Text.Json.Nodes;
using Microsoft.Extensions.Logging;

namespace OvBridge.Tests;

public sealed class ControlTests : TorchTest
{
    [Fact]
    public void TheSwitchReachesWhatIsCompiledAlready()
    {
        var model = Mlp();
        using var fast = model.Compile(Strict);
        Report before = ReplaysLikeEager(fast, model.call, () => randn(3, 8));
        Tensor x = randn(3, 8);
        OpenVino.Configure(new() { Enabled = false });
        try
        {
            Assert.True(fast.call(x).equal(model.call(x)).all().item<bool>());
            Assert.Equal((before.Traces, before.Replays), (fast.Report().Traces, fast.Report().Replays));
        }
        finally
        {
            OpenVino.Configure(new());
        }

        Replay(fast, () => fast.call(x));
    }

    [Fact]
    public void AProfiledReportHasEveryFormAndKeepsNamesAsText()
    {
        const string Name = "<b>&\"it's\"";
        var model = Sequential((Name, Conv2d(32, 64, 3)), ("relu", ReLU()));
        model.eval();
        using var fast = model.Compile(Strict with { Profile = true });
        Report report = ReplaysLikeEager(fast, model.call, () => randn(1, 32, 34, 34));
        fast.call(randn(1, 32, 34, 34));

        Assert.InRange(report.SecondsByModule[Name], 1e-6, report.SecondsByModule[""]);
        Assert.Equal(report.SecondsByModule[Name], report.SecondsByOp["aten::convolution"]);
        Assert.Equal(report.Replays, (long)JsonNode.Parse(report.ToJson())!["replays"]!);
        Assert.Contains(Name, report.ToString());
        Assert.Contains("<code>&lt;b&gt;&amp;\"it's\"</code>", report.ToHtml());
        InFolder(folder =>
        {
            report.Save(Path.Join(folder, "é.html"));
            Assert.Equal(report.ToHtml(), File.ReadAllText(Path.Join(folder, "é.html")));
        });
    }

    [Fact]
    public void TheLogTellsOfFallbacksTheCacheAndDumps() => InFolder(folder =>
    {
        using Recorder log = new();
        var model = Mlp();
        Options options = Lenient with
        {
            Device = "HETERO:CPU",
            CacheDir = folder,
            DumpDir = folder,
            DisabledOps = ["relu", "linear"],
        };
        for (int i = 0; i < 2; i++)
        {
            using var fast = model.Compile(options);
            Assert.Contains("aten::linear", Assert.Single(ReplaysLikeEager(fast, model.call, () => randn(3, 8)).Notes));
        }

        Assert.All(
            ["Debug Traced", "Information Compiled", "Information Imported", "Warning Part of", "Warning disabled_ops"],
            start => Assert.Contains(log.Lines, line => line.StartsWith(start, StringComparison.Ordinal)));
        Assert.Empty(Warnings.ToString());
        Assert.Contains("aten::relu", File.ReadAllText(Path.Join(folder, "compile-0002", "4-plan.txt")));
    });

    private static void InFolder(Action<string> test)
    {
        DirectoryInfo folder = Directory.CreateTempSubdirectory();
        try
        {
            test(folder.FullName);
        }
        finally
        {
            folder.Delete(recursive: true);
        }
    }

    private sealed class Recorder : ILoggerFactory, ILogger
    {
        public Recorder() => OpenVino.UseLogging(this);

        public List<string> Lines { get; } = [];

        public void Dispose() => OpenVino.UseLogging(null);

        public ILogger CreateLogger(string categoryName) => categoryName == "OvBridge" ? this : null;

        public void AddProvider(ILoggerProvider provider) => throw new NotSupportedException();

        public IDisposable BeginScope<TState>(TState state) => null;

        public bool IsEnabled(LogLevel logLevel) => true;

        public void Log<TState>(
            LogLevel logLevel,
            EventId eventId,
            TState state,
            Exception exception,
            Func<TState, Exception, string> formatter) => Lines.Add($"{logLevel} {formatter(state, exception)}");
    }
}

using System.Text.Json.Nodes;

namespace OvBridge.Tests;

public sealed class ProcessTests : IDisposable
{
    public void Dispose() => OpenVino.Configure(new());

    [Fact]
    public void FindsTheCpu() => Assert.Contains("CPU", OpenVino.Devices());

    [Fact]
    public void TheCoreTakesEveryOption()
    {
        Options options = new()
        {
            Device = "CPU",
            Precision = "f32",
            MaxError = 0.05,
            Fallback = false,
            Placement = Placement.OpenVino,
            Dynamic = [new(0, 0, 1, 64), new(0, -1, 2, 8), new(1, 0, 1, 64)],
            DisabledOps = ["relu"],
            CacheDir = "cache",
            Threads = 2,
            OptimizeFor = Goal.Throughput,
            Profile = true,
            DumpDir = "dumps",
            Enabled = true,
            Config = new Dictionary<string, string> { ["NUM_STREAMS"] = "1" },
        };
        OpenVino.Configure(options);
        JsonNode json = JsonNode.Parse(Options.ToJson(options))!;
        Assert.Equal("""{"0":{"0":[1,64],"-1":[2,8]},"1":{"0":[1,64]}}""", json["dynamic"]!.ToJsonString());
        Assert.Equal("""{"NUM_STREAMS":"1"}""", json["config"]!.ToJsonString());
    }

    [Fact]
    public void AWrongValueSaysWhatIsValid() =>
        Assert.Contains(
            "\"int4-weights\" or \"auto\", but found \"int3\"",
            Assert.Throws<OvBridgeException>(() => OpenVino.Configure(new() { Precision = "int3" })).Message);

    [Fact]
    public void AnArgumentBeatsConfigureWhichCanBeUndone()
    {
        using IrFiles files = new();
        string path = files.Doubling("1");
        OpenVino.Configure(new() { Device = "TPU" });
        Assert.Contains("device TPU", Assert.Throws<OvBridgeException>(() => OvModel.Load(path)).Message);
        OvModel.Load(path, new() { Device = "CPU" }).Dispose();
        OpenVino.Configure(new());
        OvModel.Load(path).Dispose();
    }

    [Fact]
    public void AReportHoldsWhatTheCoreWasTold()
    {
        Native.ovb_function_create("{}", "", new FunctionHandle(), out FunctionHandle function).ThrowIfSet();
        using (function)
        {
            Native.ovb_function_fall_back(function, """{"op": "aten::x", "module": "m", "cause": "c", "remedy": "r"}""")
                .ThrowIfSet();
            var report = Report.Of(function);
            Assert.Equal([new Fallback("aten::x", "m", "c", "r")], report.FellBack);
            Assert.Empty(report.RanOnOpenVino);
            Assert.Equal("f32", report.Precision);
            Assert.Contains("aten::x", report.ToString());
        }
    }

    [Fact]
    public void AMissingLibraryNamesThePackageAndTheLoadersError()
    {
        string message =
            Assert.Throws<OvBridgeException>(() => Native.Load("absent", typeof(Native).Assembly, null)).Message;
        Assert.Contains("OvBridge.Runtime", message);
        Assert.Contains("libabsent.so: cannot open shared object file", message);
    }
}

using System.Diagnostics;
using System.Runtime.CompilerServices;

namespace OvBridge.Tests;

public sealed class ScriptTests(ScriptTests.Files files) : TorchTest, IClassFixture<ScriptTests.Files>
{
    [Theory]
    [InlineData("scripted")]
    [InlineData("traced")]
    [InlineData("frozen")]
    public void LoadedModuleCompilesAndExports(string name)
    {
        using var model = jit.load<Tensor, Tensor>(files[name]);
        for (int i = 0; i < 3; i++)
        {
            model.call(Sample()); // Its executor optimises it.
        }

        using var fast = model.Compile(Strict);
        ReplaysLikeEager(fast, model.call, Sample);

        string path = Path.ChangeExtension(files[name], "xml");
        model.Export(path, Sample(), new() { Dynamic = [new(0, 0, 2, 64), new(0, 1, 2, 16)] });
        Tensor x = randn(11, 7, 8);
        Agree(model.call(x), RunFile(path, x));
    }

    [Fact]
    public void UntypedModuleNoticesItsWeightsAndItsMode()
    {
        using jit.ScriptModule model = jit.load(files["scripted"]);
        Tensor Eager(Tensor x) => (Tensor)model.call(x);
        using var fast = model.Compile(Lenient);
        ReplaysLikeEager(fast, Eager, Sample);

        Tensor x = Sample();
        foreach (Action change in new Action[] { () => model.parameters().First().mul_(3), () => model.train() })
        {
            Tensor before = Eager(x);
            change();
            Assert.False(before.allclose(Eager(x), atol: 1e-2));
            Agree(Eager(x), fast.call(x));
            ReplaysLikeEager(fast, Eager, Sample);
        }

        Assert.True(fast.Report().Compiles >= 3, "The weights were not folded.");
    }

    [Fact]
    public void ModuleInsideOtherCodeNoticesItsAttributes()
    {
        using var model = jit.load<Tensor, Tensor, (Tensor, Tensor)>(files["scaled"]);
        (Tensor, Tensor) Eager(Tensor x) => model.call(x.sin(), x);
        using var fast = Bridge.Compile((Tensor x) => Eager(x), Strict);
        ReplaysLikeEager(fast, Eager, Sample);
        model.invoke("amplify");
        Tensor x = Sample();
        Agree((x.sin() * 4, x.relu()), fast.call(x));
    }

    [Fact]
    public void CompiledModuleSavesAsBefore()
    {
        using var model = jit.load<Tensor, Tensor>(files["traced"]);
        using var fast = model.Compile(Strict);
        ReplaysLikeEager(fast, model.call, Sample);
        jit.save(model, files["again"]);
        using var again = jit.load<Tensor, Tensor>(files["again"]);
        Tensor x = Sample();
        Agree(model.call(x), again.call(x));
    }

    [Fact]
    public void HostStateStaysInLibtorch()
    {
        using var model = jit.load<Tensor, Tensor>(files["counter"]);
        using var fast = model.Compile(Lenient);
        Assert.Equal([1f, 2, 3, 4, 5, 6], Enumerable.Range(0, 6).Select(_ => fast.call(T(1)).item<float>()));
        var error = Assert.Throws<UnsupportedOpException>(() => model.Export(files["counter"] + ".xml", T(1)));
        Assert.Contains("prim::SetAttr", error.Message);
    }

    private static Tensor Sample() => randn(5, 3, 8);

    public sealed class Files : IDisposable
    {
        private readonly DirectoryInfo _folder = Directory.CreateTempSubdirectory();

        public Files()
        {
            string python = Path.Combine(Here(), "../../../.conda/bin/python");
            string script = Path.Combine(Here(), "scripts.py");
            using var process = Process.Start(python, ["-W", "ignore", script, _folder.FullName]);
            process.WaitForExit();
            Assert.Equal(0, process.ExitCode);
        }

        public string this[string name] => Path.Combine(_folder.FullName, name + ".pt");

        public void Dispose() => _folder.Delete(recursive: true);

        private static string Here([CallerFilePath] string file = "") => Path.GetDirectoryName(file);
    }
}

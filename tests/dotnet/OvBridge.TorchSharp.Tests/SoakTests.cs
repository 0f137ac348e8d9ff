using Xunit.Abstractions;

namespace OvBridge.Tests;

/// <summary>Each run checks its results, and gives the resident memory after each of five equal parts.</summary>
public sealed class SoakTests(ITestOutputHelper output) : TorchTest
{
    private const int Parts = 5;
    private const int Threads = 8;

    [Fact]
    public void AShortSoak() => Assert.All(
        [Calls(8000), Shapes(50), Rounds(10, 2048)],
        sizes => Assert.InRange(sizes[^1] - sizes[1], long.MinValue, 64 << 20)); // Six sets of weights are 96 MB.

    [Theory]
    [Trait("Category", "Slow")]
    [InlineData(nameof(Calls))]
    [InlineData(nameof(Shapes))]
    [InlineData(nameof(Rounds))]
    public void ALongSoak(string kind)
    {
        long[] sizes = kind == nameof(Calls) ? Calls(1_000_000) : kind == nameof(Shapes) ? Shapes(5000) : Rounds(1000, 128);
        output.WriteLine($"{kind}: {string.Join(", ", sizes.Select(size => $"{size / 1048576.0:F1}"))} MB");
        Assert.InRange(sizes[^1], 0, 1.02 * sizes[kind == nameof(Calls) ? 0 : 2]);
    }

    private static long Resident()
    {
        GC.Collect();
        GC.WaitForPendingFinalizers();
        GC.Collect(GC.MaxGeneration, GCCollectionMode.Aggressive, blocking: true, compacting: true);
        return Environment.WorkingSet;
    }

    private static long[] InParts(Action<int> run) =>
    [
        .. Enumerable.Range(0, Parts).Select(part =>
        {
            run(part);
            return Resident();
        }),
    ];

    // Its results are exact, so that one call's cannot pass for another's.
    private static Module<Tensor, Tensor> Doubler(int width)
    {
        var layer = Linear(width, width, hasBias: false);
        layer.weight.copy_(eye(width) * 2);
        layer.eval();
        return layer;
    }

    private static void Check(Module<Tensor, Tensor> fast, int width, int number)
    {
        using DisposeScope scope = NewDisposeScope();
        Assert.True(fast.call(full(width, number, float32)).data<float>().ToArray().All(y => y == 2f * number));
    }

    // The threads take turns between a compiled model and a loaded one.
    private static long[] Calls(int count)
    {
        var model = Doubler(8);
        using var fast = model.Compile(Strict);
        DirectoryInfo folder = Directory.CreateTempSubdirectory();
        model.Export(Path.Combine(folder.FullName, "model.xml"), ones(8));
        using var loaded = OvModel.Load(Path.Combine(folder.FullName, "model.xml"));
        folder.Delete(recursive: true);
        int each = count / Parts / Threads;
        void Work(int first)
        {
            using var mode = no_grad();
            float[] x = new float[8], y = new float[8];
            for (int number = first; number < first + each; number += 2)
            {
                Check(fast, 8, number);
                Array.Fill(x, number + 1);
                loaded.Run<float, float>(x, y);
                Assert.True(Array.TrueForAll(y, value => value == 2 * x[0]));
                if (number % 2000 == 0)
                {
                    GC.Collect(1);
                }
            }
        }

        WarmUp(fast, () => Check(fast, 8, 0));
        List<long> sizes = [];
        using var endOfPart = new Barrier(Threads, _ => sizes.Add(Resident()));
        void Serve(int thread)
        {
            try
            {
                for (int part = 0; part < Parts; part++)
                {
                    Work(((part * Threads) + thread) * each);
                    endOfPart.SignalAndWait();
                }
            }
            catch
            {
                endOfPart.RemoveParticipant();
                throw;
            }
        }

        Task.WaitAll(Enumerable.Range(0, Threads).Select(thread =>
            Task.Factory.StartNew(() => Serve(thread), TaskCreationOptions.LongRunning)));
        Assert.Equal(1 + (count / 2), fast.Report().Replays);
        return [.. sizes];
    }

    // Cached kernels grow with the length, so each part spans the whole range.
    private static long[] Shapes(int count)
    {
        var model = Conv1d(4, 4, 3);
        model.eval();
        using var fast = model.Compile(Strict with { Dynamic = [new(0, 2, 8, 8 + count)] });
        long[] sizes = InParts(part =>
        {
            for (int length = 8 + part; length < 8 + count; length += Parts)
            {
                using DisposeScope scope = NewDisposeScope();
                Tensor x = randn(1, 4, length);
                // Eager keeps memory for each length too, so it sees only the end.
                Agree(model.call(x.narrow(2, length - 8, 8)), fast.call(x).narrow(2, length - 8, 6));
            }
        });
        Assert.InRange(fast.Report().Replays, count - 5, count);
        return sizes;
    }

    private static long[] Rounds(int count, int width) => InParts(_ =>
    {
        for (int number = 0; number < count / Parts; number++)
        {
            using DisposeScope scope = NewDisposeScope();
            using var model = Doubler(width);
            using var fast = model.Compile(Strict);
            WarmUp(fast, () => Check(fast, width, number));
        }
    });
}

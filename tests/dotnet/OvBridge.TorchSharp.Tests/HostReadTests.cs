namespace OvBridge.Tests;

public sealed class HostReadTests : TorchTest
{
    private static readonly Dictionary<string, Func<Tensor, Tensor>> Readers = new()
    {
        ["item<float>"] = x => x.sum().item<float>() > 0 ? x * 2 : -x,
        ["ToSingle"] = x => x * x.sum().ToSingle(),
        ["data<T> of the input"] = x => x * x.data<float>()[1],
        ["item<long>"] = x => x.roll(x.argmax().item<long>()),
        ["disposed at once"] = x =>
        {
            bool positive;
            using (NewDisposeScope())
            {
                positive = (x.sum() > 0).item<bool>();
            }

            return positive ? x.sin() : x.cos();
        },
        ["printing"] = x => x * x.npstr().Count('-'),
        ["write through data<T>"] = x =>
        {
            Tensor y = zeros(4);
            y.data<float>()[2] = 3;
            return x * y;
        },
        ["nonzero"] = x => x.gt(0).nonzero() * 2,
        ["mask"] = x => x[x > 0].sum() + x,
        ["unique"] = x => x.sign().unique().output * 2,
        ["loop on a value"] = x =>
        {
            while ((x.abs().sum() < 20).item<bool>())
            {
                x *= 2;
            }

            return x;
        },
        ["another thread's tensor"] = x => Task.Run(() => x.sum()).Result + x,
    };

    public static TheoryData<string> ReaderNames => [.. Readers.Keys];

    [Theory]
    [MemberData(nameof(ReaderNames))]
    public void ValuesAreNeverFrozen(string reader)
    {
        using var fast = Bridge.Compile(Readers[reader], Lenient);
        // The traces all see one input, so that comparing them reveals nothing. It lies in a managed array.
        for (int i = 0; i < 16; i++)
        {
            Tensor x = i < 4 ? T(1, 2, 3, 4) : tensor(randn(4).data<float>().ToArray());
            Agree(Readers[reader](x), fast.call(x));
        }
    }

    [Fact]
    public void EachSideOfABranchGetsAPlan()
    {
        using var fast = Bridge.Compile((Tensor x) => (x.sum() > 0).item<bool>() ? x * 2 : -x, Strict);
        WarmUp(fast, () => fast.call(T(1)));
        WarmUp(fast, () => fast.call(T(-1)));
        Agree((T(3), T(8)), (Replay(fast, () => fast.call(T(-3))), Replay(fast, () => fast.call(T(4)))));
    }

    [Fact]
    public void ValueThatOnlyTheHostReadsFromAField()
    {
        Tensor gain = full(1, 2f);
        using var fast = Bridge.Compile((Tensor x) => x * gain.item<float>(), Lenient);
        WarmUp(fast, () => fast.call(randn(3)));
        gain.fill_(5);
        Agree(T(5, 5, 5), fast.call(ones(3)));
    }

    [Fact]
    public void SplitByATensor()
    {
        using var fast = Bridge.Compile((Tensor x, Tensor at) => x.exp().tensor_split(at), Lenient);
        foreach (long at in (long[])[2, 2, 2, 2, 3, 1])
        {
            Tensor x = randn(5);
            Agree(x.exp().tensor_split(L(at)), fast.call(x, L(at)));
        }

        Assert.Equal(2, fast.Report().Replays);
    }

    [Fact]
    public void TensorFromAWorkerThatWasAlreadyRunning()
    {
        using var requests =
            new System.Collections.Concurrent.BlockingCollection<(Tensor, TaskCompletionSource<Tensor>)>();
        var worker = new Thread(() =>
        {
            foreach ((Tensor x, var reply) in requests.GetConsumingEnumerable())
            {
                reply.SetResult(x.sum());
            }
        });
        worker.Start();
        using var fast = Bridge.Compile(
            (Tensor x) =>
            {
                var reply = new TaskCompletionSource<Tensor>();
                requests.Add((x, reply));
                return x * reply.Task.Result;
            },
            Lenient);
        Tensor[] results = [.. ((float[])[1, 1, 1, 1, 3]).Select(value => fast.call(T(value)))];
        requests.CompleteAdding();
        worker.Join();
        Agree(T(9), results[^1]);
    }

    [Fact]
    public void TensorThatNoFieldHolds()
    {
        Tensor weight = ones(1, requires_grad: true);
        using var fast = Bridge.Compile((Tensor x) => x * weight.grad, Lenient);
        foreach (float slope in (float[])[1, 1, 1, 1, 3])
        {
            weight.grad = full(1, slope);
            Agree(T(2 * slope), fast.call(T(2)));
        }

        Assert.Contains("comes from outside", Assert.Single(fast.Report().FellBack).Cause);
    }

    [Fact]
    public void AccessorThatWasTakenBeforeTheCall()
    {
        Tensor gain = ones(1);
        var values = gain.data<float>();
        using var fast = Bridge.Compile((Tensor x) => x * values[0], Lenient);
        foreach (float value in (float[])[1, 1, 1, 1, 3])
        {
            gain.fill_(value);
            Agree(T(2 * value), fast.call(T(2)));
        }
    }

    [Fact]
    public void FailedCheckLeavesNoEffectAndNoDraw()
    {
        static Tensor Function(Tensor x) => (x.add_(rand_like(x)).sum() > 0).item<bool>() ? x * 2 : -x;
        using var fast = Bridge.Compile<Tensor, Tensor>(Function, Lenient);
        WarmUp(fast, () => fast.call(ones(3)));
        (Tensor mine, Tensor eagers) = (full(3, -5f), full(3, -5f));
        Agree(Seeded(3, () => (Function(eagers), eagers, rand(1))), Seeded(3, () => (fast.call(mine), mine, rand(1))));
    }
}

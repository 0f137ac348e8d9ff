namespace OvBridge.Tests;

/// <summary>
/// Asynchronous calls, and disposal during a call. The tests block, since a scope and a mode belong to one thread.
/// </summary>
public sealed class ServingTests : TorchTest
{
    private static TResult Wait<TResult>(Task<TResult> task) => task.GetAwaiter().GetResult();

    // The pool's thread takes over the caller's context after its own look at the token, so only the core can notice.
    private static Task<Tensor> CancelOnceBegun(CancellationTokenSource source, Func<Task<Tensor>> start)
    {
        int caller = Environment.CurrentManagedThreadId;
        var flowing = new AsyncLocal<bool>(change =>
        {
            if (change.CurrentValue && Environment.CurrentManagedThreadId != caller)
            {
                source.Cancel();
            }
        });
        flowing.Value = true;
        Task<Tensor> call = start();
        flowing.Value = false;
        return call;
    }

    [Fact]
    public void EachAsyncCallGetsItsOwnResultThoughItsArgumentIsDisposed()
    {
        var model = Mlp();
        using var fast = model.Compile(Strict);
        Task<Tensor> Start(int i)
        {
            using Tensor x = full(3, 8, i, float32);
            return fast.CallAsync(x);
        }

        long Round()
        {
            long before = fast.Report().Replays;
            Tensor[] results = Wait(Task.WhenAll(Enumerable.Range(0, 40).Select(Start)));
            Agree(Enumerable.Range(0, 40).Select(i => model.call(full(3, 8, i, float32))), results);
            return fast.Report().Replays - before;
        }

        Round(); // Any number of these run eagerly while one is traced.
        WarmUp(fast, () => Wait(Start(0)));
        Assert.Equal(40, Round());
    }

    [Fact]
    public void AsyncResultsGoWithTheCallersScope()
    {
        using var fast = Bridge.Compile((Tensor[] xs) => (xs[0] + xs[1], xs[0] * 2, xs[1]), Strict);
        for (int i = 0; i < 4; i++)
        {
            Tensor sum, twice, same;
            using (NewDisposeScope())
            {
                (sum, twice, same) = Wait(fast.CallAsync([T(i), T(1)]));
                Agree((T(i + 1), T(1)), (sum, same));
                twice.MoveToOuterDisposeScope();
            }

            Assert.True(sum.IsInvalid && same.IsInvalid);
            Agree(T(2 * i), twice);
        }

        Assert.Equal(2, fast.Report().Replays);
    }

    [Fact]
    public void AsyncCallsHaveTheCallersModes()
    {
        using var fast = Mlp().Compile(Lenient);
        Tensor x = randn(2, 8);
        for (int i = 0; i < 4; i++)
        {
            Assert.False(Wait(fast.CallAsync(x)).requires_grad);
            using (enable_grad())
            {
                Assert.True(Wait(fast.CallAsync(x)).requires_grad);
            }
        }

        using var mode = inference_mode();
        using var probe = Bridge.Compile((Tensor _) => is_inference_mode_enabled(), new() { Enabled = false });
        Assert.True(Wait(probe.CallAsync(x)));
    }

    [Fact]
    public void AnAsyncCallThatChangesACopyOfItsArgumentFails()
    {
        using var fast = Bridge.Compile((Tensor[] state) => state[0] = state[0] + 1, Lenient);
        Assert.Contains("use call", Assert.Throws<OvBridgeException>(() => Wait(fast.CallAsync([T(1)]))).Message);
    }

    [Fact]
    public void CancellingStopsAReplayAndKeepsItsPlan()
    {
        Tensor identity = eye(256);
        using var fast = Bridge.Compile((Tensor x) => x.mm(identity), Strict with { Dynamic = [new(0, 0, 1, 5000)] });
        Assert.ThrowsAny<OperationCanceledException>(() => Wait(fast.CallAsync(ones(2, 256), new(canceled: true))));
        Assert.Equal(0, fast.Report().Traces);

        WarmUp(fast, () => fast.call(ones(2, 256)));
        (Report before, Tensor large) = (fast.Report(), ones(5000, 256));
        using var source = new CancellationTokenSource();
        Task<Tensor> call = CancelOnceBegun(source, () => fast.CallAsync(large, source.Token));
        Assert.IsType<OvBridgeException>(Assert.Throws<OperationCanceledException>(() => Wait(call)).InnerException);
        Assert.True(call.IsCanceled);
        Assert.Equal((before.Replays, before.Traces), (fast.Report().Replays, fast.Report().Traces));
        Agree(ones(2, 256), Replay(fast, () => fast.call(ones(2, 256))));
    }

    [Theory]
    [InlineData(0)]
    [InlineData(1)]
    [InlineData(3)]
    public void CallsThatHaveBegunOutliveDispose(int earlierCalls)
    {
        var model = Mlp();
        var fast = model.Compile(Strict);
        Tensor x = randn(3, 8);
        for (int i = 0; i < earlierCalls; i++)
        {
            fast.call(x);
        }

        Task<Tensor>[] calls = [.. Enumerable.Range(0, 30).Select(_ => fast.CallAsync(x))];
        fast.Dispose();
        Assert.Throws<ObjectDisposedException>(() => fast.call(x));
        Assert.Throws<ObjectDisposedException>(() => Wait(fast.CallAsync(x)));
        Assert.All(Wait(Task.WhenAll(calls)), result => Agree(model.call(x), result));
    }

    [Fact]
    public void PlansFollowTheNumberOfThreads()
    {
        int threads = get_num_threads();
        using var fast = Mlp().Compile(Strict);
        try
        {
            foreach (int count in (int[])[2, 1, 2])
            {
                set_num_threads(count);
                WarmUp(fast, () => fast.call(randn(3, 8)));
            }
        }
        finally
        {
            set_num_threads(threads);
        }

        Assert.Equal(2, fast.Report().Compiles);
    }

    [Fact]
    public void ThreadsReadTheSameMarkedWeightsAtOnce()
    {
        var model = Sequential(Enumerable.Range(0, 50).Select(_ => Linear(2, 2)));
        model.eval();
        Tensor[] weights = [.. model.parameters()];
        float[] expected = [.. weights.Select(weight => weight.data<float>()[0])];
        using var fast = model.Compile(Strict);
        Tensor x = randn(2);
        WarmUp(fast, () => fast.call(x));
        using var together = new Barrier(2);
        float[] Read() => [.. weights.Select(weight =>
        {
            together.SignalAndWait(TimeSpan.FromMinutes(1));
            return weight.data<float>()[0];
        })];

        for (int round = 0; round < 20; round++)
        {
            Task<float[]> other = Task.Factory.StartNew(Read, TaskCreationOptions.LongRunning);
            Assert.All([Read(), Wait(other)], found => Assert.Equal(expected, found));
            Agree(model.call(x), Replay(fast, () => fast.call(x))); // This marks them again.
        }
    }

    [Fact]
    public void BatchNormReadsLentWeightsForAStridedInput()
    {
        var model = BatchNorm1d(4);
        model.eval();
        using var fast = Bridge.Compile((Tensor x) => model.call(x[.., .., TensorIndex.Slice(null, null, 2)]), Strict);
        ReplaysLikeEager(fast, x => model.call(x[.., .., TensorIndex.Slice(null, null, 2)]), () => randn(2, 4, 6));
    }
}

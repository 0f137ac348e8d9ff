using System.Numerics.Tensors;

// OpenVino.Configure changes the whole process.
[assembly: CollectionBehavior(DisableTestParallelization = true)]

namespace OvBridge.Tests;

public sealed class OvModelTests : IDisposable
{
    private readonly IrFiles _files = new();

    public void Dispose() => _files.Dispose();

    private static Tensor<float> Counting(params nint[] shape) =>
        Tensor.Create([.. Enumerable.Range(1, (int)shape.Aggregate((a, b) => a * b)).Select(i => (float)i)], shape);

    private static string MessageOf(Action action) => Assert.Throws<OvBridgeException>(action).Message;

    [Fact]
    public void DescribesItsPorts()
    {
        using var model = OvModel.Load(_files.Doubling("?,3", "i64"));
        OvPort input = Assert.Single(model.Inputs);
        Assert.Equal(("x", typeof(long)), (input.Name, input.ElementType));
        Assert.Equal([-1, 3], input.Shape!);
        Assert.Equal("y: Int64[?, 3]", Assert.Single(model.Outputs).ToString());
    }

    [Theory]
    [InlineData("2,3")]
    [InlineData("?,3")]
    public void RunsOnSpansAndTensors(string shape)
    {
        using var model = OvModel.Load(_files.Doubling(shape));
        float[] input = [1, 2, 3, 4, 5, 6];
        float[] output = new float[6];
        model.Run(input, output);
        Assert.Equal([2, 4, 6, 8, 10, 12], output);

        Tensor<float> result = model.Run(Counting(2, 3)).Get<float>();
        Assert.Equal([2, 3], result.Lengths.ToArray());
        Assert.Equal(output, result.ToArray());
    }

    [Fact]
    public void TakesAnyStrides()
    {
        using var model = OvModel.Load(_files.Doubling("2,2"));
        Assert.Equal([2, 6, 4, 8], model.Run(Tensor.Transpose(Counting(2, 2))).Get<float>().ToArray());
        Assert.Equal([10, 12, 16, 18], model.Run(Counting(3, 3).Slice(1..3, 1..3)).Get<float>().ToArray());
    }

    [Fact]
    public void TakesScalarsAndEmptyTensors()
    {
        using var scalar = OvModel.Load(_files.Doubling(""));
        Assert.Equal([2], scalar.Run(Counting(1)).Get<float>().ToArray());
        using var varying = OvModel.Load(_files.Doubling("?,3"));
        Assert.Equal([0, 3], varying.Run(Counting(0, 3)).Get<float>().Lengths.ToArray());
    }

    [Fact]
    public void InputsAndOutputsGoByPositionOrName()
    {
        using var model = OvModel.Load(_files.SumAndDifference("1"));
        Tensor<float> a = Tensor.Create([5f]), b = Tensor.Create([3f]);
        OvOutputs first = model.Run(a, b);
        OvOutputs second = model.Run(new Dictionary<string, IReadOnlyTensor> { ["b"] = a, ["a"] = b });
        Assert.Equal((8, 2), (first.Get<float>(0)[0], first.Get<float>("difference")[0]));
        Assert.Equal(-2, second.Get<float>(1)[0]);
    }

    [Theory]
    [InlineData("2")]
    [InlineData("?")]
    public void RunsIntoTheCallersTensors(string shape)
    {
        using var model = OvModel.Load(_files.SumAndDifference(shape));
        float[] sum = new float[2], difference = new float[2];
        model.RunInto([Tensor.Create(sum), Tensor.Create(difference)], Tensor.Create([5f, 7f]), Counting(2));
        Assert.Equal([6f, 9, 4, 5], sum.Concat(difference));
        Assert.Contains(
            "outputs (sum, difference), but found 1",
            MessageOf(() => model.RunInto([Counting(2)], Counting(2), Counting(2))));
    }

    [Fact]
    public void TakesEveryElementType()
    {
        T Doubled<T>(string type, T value) where T : unmanaged
        {
            using var model = OvModel.Load(_files.Doubling("1", type));
            return model.Run(Tensor.Create([value])).Get<T>()[0];
        }
        Assert.Equal(
            (3d, (Half)3, 3f),
            (Doubled("f64", 1.5), Doubled("f16", (Half)1.5), (float)Doubled("bf16", (BFloat16)1.499f)));
        Assert.Equal((-6, -6), ((int)Doubled<sbyte>("i8", -3), (int)Doubled<short>("i16", -3)));
        Assert.Equal((6, 6), ((int)Doubled<byte>("u8", 3), (int)Doubled<ushort>("u16", 3)));
        Assert.Equal((6u, 6ul), (Doubled("u32", 3u), Doubled("u64", 3ul)));
    }

    [Fact]
    public void AnOutputMayOverlapTheInput()
    {
        const int Size = 40_000;
        using var model = OvModel.Load(_files.Doubling($"{Size}"));
        float[] memory = [.. Counting(Size + 100)];
        model.Run<float, float>(memory.AsSpan(0, Size), memory.AsSpan(100));
        Assert.Equal(Counting(Size).Select(value => 2 * value), memory[100..]);
    }

    [Fact]
    public void EachThreadGetsItsOwnResult()
    {
        using var model = OvModel.Load(_files.Doubling("1", "i32"));
        int[] results = new int[200];
        Parallel.For(0, results.Length, i => model.Run<int, int>([i], results.AsSpan(i, 1)));
        Assert.Equal(Enumerable.Range(0, results.Length).Select(i => 2 * i), results);
    }

    [Fact]
    public void AWrongTensorSaysWhatWasExpectedAndFound()
    {
        using var model = OvModel.Load(_files.Doubling("2,3"));
        Assert.Contains("float32[2, 3], but found float32[3, 2]", MessageOf(() => model.Run(Counting(3, 2))));
        Assert.Contains("but found float64[2, 3]", MessageOf(() => model.Run(new double[6], new float[6])));
        Assert.Contains("y: Single[2, 3], but found 5", MessageOf(() => model.Run(new float[6], new float[5])));
        Assert.Contains("inputs (x), but found 2", MessageOf(() => model.Run(Counting(2, 3), Counting(2, 3))));
        Assert.Contains("Single[2, 3], but found Int32", MessageOf(() => model.Run(Counting(2, 3)).Get<int>()));
        Assert.Contains("outputs y, but found `z`", MessageOf(() => model.Run(Counting(2, 3)).Get<float>("z")));
    }

    [Fact]
    public void AnOutputThatIsTooShortIsLeftAlone()
    {
        using var model = OvModel.Load(_files.Doubling("?"));
        float[] output = [7];
        Assert.Contains("float32[2], but found float32[1]", MessageOf(() => model.Run<float, float>([1, 2], output)));
        Assert.Equal([7], output);
    }

    [Fact]
    public void IntegersThatOpenVinoWouldWrapAreRefused()
    {
        using var model = OvModel.Load(_files.Doubling("1", "i64"));
        Assert.Contains("but found 1099511627776", MessageOf(() => model.Run<long, long>([1L << 40], new long[1])));
    }

    [Fact]
    public void AMissingFileOrDeviceIsNamed()
    {
        string absent = Path.Combine(_files.Folder, "absent.xml");
        Assert.Contains($"Expected a model at {absent}", MessageOf(() => OvModel.Load(absent)));
        Assert.Contains("device TPU", MessageOf(() => OvModel.Load(_files.Doubling("1"), new() { Device = "tpu" })));
    }

    [Fact]
    public async Task EachAsyncRunGetsItsOwnResultThoughTheModelIsDisposed()
    {
        var model = OvModel.Load(_files.Doubling("2"), new() { OptimizeFor = Goal.Throughput });
        float[][] outputs = [.. Enumerable.Range(0, 50).Select(_ => new float[2])];
        Task[] runs = [.. outputs.Select((output, i) => model.RunAsync<float, float>(new float[] { i, -i }, output))];
        Tensor<float> target = Counting(2);
        Task into = model.RunIntoAsync([target], [Counting(2)]);
        Task<OvOutputs> byPosition = model.RunAsync([Counting(2)]);
        Task<OvOutputs> byName = model.RunAsync(new Dictionary<string, IReadOnlyTensor> { ["x"] = Counting(2) });
        model.Dispose();
        await Assert.ThrowsAsync<ObjectDisposedException>(() => model.RunAsync([Counting(2)]));
        await Task.WhenAll([.. runs, into]);
        Assert.All(outputs, (output, i) => Assert.Equal([2 * i, -2 * i], output));
        Assert.All(
            [target, (await byPosition).Get<float>(), (await byName).Get<float>()],
            result => Assert.Equal([2f, 4f], result.ToArray()));
    }

    [Fact]
    public async Task ACancelledRunWritesNothingAndAWrongOneFails()
    {
        using var model = OvModel.Load(_files.Doubling("1"));
        using var source = new CancellationTokenSource();
        float[] output = [7];
        await Assert.ThrowsAnyAsync<OperationCanceledException>(
            () => model.RunAsync<float, float>(new float[1], output, new CancellationToken(canceled: true)));
        Assert.Equal([7], output);
        await Assert.ThrowsAsync<OvBridgeException>(() => model.RunAsync([Counting(2)], source.Token));
        await model.RunAsync<float, float>(output, output, source.Token);
        Assert.Equal([14], output);
    }

    [Fact]
    public void ADisposedModelRefusesToRun()
    {
        var model = OvModel.Load(_files.Doubling("1"));
        model.Dispose();
        Assert.Throws<ObjectDisposedException>(() => model.Run(Counting(1)));
    }
}

using System.Runtime.InteropServices;

namespace OvBridge.Tests;

public sealed class FallbackTests : TorchTest
{
    [Fact]
    public void ManySmallCallsDoNotKeepALargeOneFromOpenVino()
    {
        static Tensor Blend((Tensor First, Tensor[] Others) parts, int k) => (parts.First * k) + parts.Others[0];
        using var fast = Bridge.Compile<(Tensor, Tensor[]), int, Tensor>(Blend);
        for (int call = 0; call < 100; call++)
        {
            (Tensor, Tensor[]) small = (randn(4), [randn(4)]);
            Agree(Blend(small, 2), fast.call(small, 2));
        }

        Assert.Equal(0, fast.Report().Replays);
        WarmUp(fast, () => fast.call((randn(1), [randn(1000, 1000)]), 2));
        (Tensor, Tensor[]) large = (randn(1), [randn(1000, 1000)]);
        Agree(Blend(large, 2), Replay(fast, () => fast.call(large, 2)));
    }

    [Fact]
    public void OneOddOpLeavesTheNetworkOnOpenVino()
    {
        var model = Mlp();
        Tensor Function(Tensor x) => model.call(linalg.qr(x.tanh()).R);
        using var fast = Bridge.Compile<Tensor, Tensor>(Function, Lenient);
        Report report = ReplaysLikeEager(fast, Function, () => randn(8, 8));
        Assert.Equal("aten::linalg_qr", Assert.Single(report.FellBack).Op);
        Assert.Equal(2, report.RanOnOpenVino["aten::addmm"]);
        Assert.Equal(2, Warnings.ToString().Split("aten::linalg_qr").Length);
    }

    [Fact]
    public void SpectrumInFrontOfANetwork()
    {
        var model = Mlp();
        Tensor Function(Tensor x) => model.call(stft(x, 14, window: hann_window(14), return_complex: true).abs().t());
        using var fast = Bridge.Compile<Tensor, Tensor>(Function, Lenient);
        Assert.Equal(2, ReplaysLikeEager(fast, Function, () => randn(40)).RanOnOpenVino["aten::addmm"]);
    }

    [Fact]
    public void WithoutFallbackADeclinedOpIsAnError()
    {
        using var fast = Mlp().Compile(Strict with { DisabledOps = ["aten::relu"] });
        string message = Assert.Throws<UnsupportedOpException>(() => fast.call(randn(3, 8))).Message;
        Assert.All(["aten::relu", "module relu (ReLU)", "cause:", "remedy:"], part => Assert.Contains(part, message));
    }

    [Fact]
    public void FallbackOpsTakeEveryKindOfArgument()
    {
        static Tensor[] Function(Tensor x) =>
        [
            cat([x, x * 2], 1).div(3, RoundingMode.floor),
            x.index(TensorIndex.Colon, TensorIndex.Tensor(L(2, 0))),
            F.gelu(x).clamp(min: double.NegativeInfinity, max: 1).to(float64).sum([0], keepdim: true),
            F.interpolate(x.view(1, 1, 2, 3), scale_factor: [2.0, 2.0]) + full(6, true).to(int32),
            view_as_real(x * new System.Numerics.Complex(1, 2).ToScalar()),
        ];
        string[] ops = ["cat", "div", "index", "gelu", "clamp", "_to_copy", "sum", "upsample_nearest2d", "full", "mul"];
        Options options = Lenient with { DisabledOps = [.. ops.Select(op => $"aten::{op}")] };
        using var fast = Bridge.Compile((Tensor x) => Function(x.sin() * 9), options);
        ReplaysLikeEager(fast, x => Function(x.sin() * 9), () => randn(2, 3));
    }

    [Fact]
    public void RandomOpsGiveEagersValues()
    {
        var generator = new Generator();
        Tensor Function(Tensor x) => (x + randn_like(x)).tanh() * rand([3], generator: generator);
        using var fast = Bridge.Compile<Tensor, Tensor>(Function, Lenient);
        for (int i = 0; i < 5; i++)
        {
            Tensor x = randn(3);
            (Tensor, Tensor, Tensor) Draws(Func<Tensor, Tensor> function)
            {
                generator.manual_seed(100 + i);
                return Seeded(i, () => (function(x), rand(1), rand([1], generator: generator)));
            }

            Agree(Draws(Function), Draws(fast.call));
        }

        Assert.Equal(3, fast.Report().Replays);
    }

    [Fact]
    public void ValuesThatOpenVinoWouldGetWrong()
    {
        Check((a, b) => a + b, (L(1), L(2)), (L(1L << 40), L(1)), L(1099511627777));
        Check((a, b) => a.floor_divide(b), (L(4, 4), L(2, 2)), (L(-7, 7), L(2, -2)), L(-4, -4));
        Check((a, b) => a + b, (L(1).to(int8), L(2).to(int8)), (L(120).to(int8), L(9).to(int8)), L(-127).to(int8));
        Check((a, b) => a * b, (ones(2, float64), ones(2, float64)),
            (tensor([double.PositiveInfinity, 1e200]), full(2, 2, float64)), tensor([double.PositiveInfinity, 2e200]));
        Check((a, b) => (a + b).relu(), (randn(3), zeros(3)), (T(-2, float.NaN, 3), zeros(3)), T(0, float.NaN, 3));

        static void Check(Func<Tensor, Tensor, Tensor> function, (Tensor A, Tensor B) traced,
            (Tensor A, Tensor B) given, Tensor expected)
        {
            using var fast = Bridge.Compile(function, Lenient);
            for (int i = 0; i < 3; i++)
            {
                fast.call(traced.A, traced.B);
            }

            Agree(expected, fast.call(given.A, given.B));
        }
    }

    [Fact]
    public void IndexOutOfRangeRaisesEagersError()
    {
        using var fast = Embedding(4, 2).Compile(Strict);
        WarmUp(fast, () => fast.call(L(1)));
        Assert.Contains("index out of range", Assert.Throws<ExternalException>(() => fast.call(L(4))).Message);
    }

    [Fact]
    public void FullyMaskedAttentionRowIsZero()
    {
        using var fast =
            Bridge.Compile((Tensor q, Tensor mask) => F.scaled_dot_product_attention(q, q, q, mask), Strict);
        WarmUp(fast, () => fast.call(randn(1, 1, 2, 4), ones(2, 2, @bool)));
        Tensor mask = tensor(new[,] { { false, false }, { true, true } });
        Agree(T(0, 0, 0, 0, 1, 1, 1, 1), Replay(fast, () => fast.call(ones(1, 1, 2, 4), mask)).flatten());
    }

    [Fact]
    public void SparseInputRunsEagerly()
    {
        using var fast = Bridge.Compile((Tensor x) => x.to_dense() * 2, Lenient);
        Agree(T(0, 6), fast.call(sparse_coo_tensor(L(1).view(1, 1), T(3), [2])));
        Assert.Contains("sparse", Assert.Single(fast.Report().FellBack).Cause);
    }

    [Fact]
    public void DelegateAsAnArgumentRunsEagerly()
    {
        using var fast = Bridge.Compile((Tensor x, Func<Tensor, Tensor> then) => then(x * 2), Lenient);
        for (int i = 0; i < 4; i++)
        {
            Agree(T(2 + i), fast.call(T(1), y => y + i));
        }

        Assert.Contains("an argument holds a Func", Assert.Single(fast.Report().FellBack).Cause);
    }
}

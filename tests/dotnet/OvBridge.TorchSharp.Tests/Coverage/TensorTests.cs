using static OvBridge.Tests.Coverage.Gap;

namespace OvBridge.Tests.Coverage;

/// <summary>The operators, tensor methods and functions of <c>torch</c> that a <c>forward</c> commonly uses.</summary>
public sealed class TensorTests : CoverageTest
{
    private static readonly Dictionary<string, Case> Table = Cases.ByName(
        new(() => [randn(3, 4) * 2, randn(3, 4) * 2])
        {
            (x, y) => (x + y, x - y, x * y, x / y, x % y, -x), (x, _) => (x + 1, 2 - x, x * 0.5, x / 3f, 1 / x, x % 2),
            (x, y) => (x.add(y, 2), x.addcmul(y, y, 2), x.addcdiv(x, y), x.lerp(y, y.sigmoid())),
            (x, y) => (x.div(y, RoundingMode.floor), x.div(y, RoundingMode.trunc), x.floor_divide(y), x.fmod(y)),
            (x, y) => (x.maximum(y), x.minimum(y), x.fmax(y), x.clamp(y, y + 1), x.clamp(-1, 2), x.clamp_min(0)),
            (x, y) => (x.atan2(y), x.hypot(y), x.copysign(y), x.logaddexp(y), x.xlogy(y.abs()), x.abs().pow(y)),
            (x, y) => (x < y, x <= y, x > 0, x >= 1, x.round() == y.round(), x.round() != 0, x.isclose(y, 0.5, 0.5)),
            (x, y) => ((x > 0) & (y > 0), (x > 0) | (y > 0), (x > 0) ^ (y > 0), ~(x > 0), (x > 0).logical_and(y > 1)),
            (x, y) => (where(x > 0, x, y), x.masked_fill(y > 0, float.NegativeInfinity).softmax(1)),
            (x, y) => (
                cat([x, y], 1), stack([x, y], 1), hstack([x, y]), vstack([x, y]), dstack([x, y]), column_stack([x, y])),
            (x, y) => (
                x.mm(y.t()), x.matmul(y[0]), x.mv(y[0]), x[0].dot(y[0]), x[0].outer(y[0]), x.inner(y), x.kron(y)),
            (x, y) => (
                einsum("ij,kj->ik", x, y), x.tensordot(y, [1], [1]), x[.., ..3].addmm(x, y.t(), 0.5f, 2), cdist(x, y)),
            (x, y) => (x.dist(y), linalg.cross(x, y, 0), meshgrid([x[0], y[1]], "ij")[1] * 2),
            (x, y) => x.add_(y).mul_(2).sub_(1).div_(3).clamp_(-1, 1).relu_().exp_(),
            (x, y) => (x[1].copy_(y[0]), y[2].zero_(), x[.., 0].fill_(3), y.masked_fill_(x > 0, 2)),
            (x, y) => x.index_put_(y[0], TensorIndex.Single(1)).index_put_(2, TensorIndex.Colon, TensorIndex.Single(0)),
            (x, y) => x.index_put_(0, TensorIndex.Tensor(y > 0)), (x, y) => x.masked_scatter(x > 0, y),
            { (x, y) => x.masked_select(y > 0) * 2, Varies("aten::masked_select") },
            { (x, y) => x[y > 0].sum(), Varies("aten::index") },
            (x, y) => (x.slice_scatter(y[..2], 0, 1), x.select_scatter(y[0], 0, 2), x.diagonal_scatter(y[.., 0])),
            (x, y) => (searchsorted(x.sort().Values, y), x.bucketize(y[0].sort().Values)),
        },
        new(() => [randn(2, 4, 6) * 2])
        {
            x => (x.abs(), x.sign(), x.floor(), x.ceil(), x.round(), x.round(1), x.trunc(), x.frac(), x.reciprocal()),
            x => (x.exp(), x.exp2(), x.expm1(), x.square(), x.pow(3), x.sigmoid(), x.tanh(), x.erf(), x.erfc()),
            x => (x.sin(), x.cos(), x.tan(), x.atan(), x.sinh(), x.cosh(), x.asinh(), x.sinc(), x.deg2rad()),
            x => (
                x.relu(), x.relu6(), x.gelu(), x.silu(), x.elu(), x.selu(), x.celu(), x.softplus(), x.leaky_relu(0.2)),
            x => (
                x.log(), x.log2(), x.log10(), x.log1p(), x.sqrt(), x.rsqrt(), x.asin(), x.acos(), x.atanh(), x.logit()),
            x => (x.log().isnan(), x.log().isfinite(), (1 / x.relu()).isinf(), x.log().nan_to_num(1)),
            x => (x.sum(), x.sum(1, keepdim: true), x.sum([0, 2]), x.mean(), x.mean([-1]), x.prod(2), x.logsumexp(1)),
            x => (x.std(), x.std(1), x.var(2, unbiased: false), x.var_mean(1), x.std_mean(2)),
            x => (x.max(), x.min(), x.max(1), x.min(2, keepdim: true), x.amax([0, 1]), x.amin([2]), x.aminmax(1)),
            x => (
                x.argmax(), x.argmax(1), x.argmin(2), (x > 2).any(1), (x > -2).all(2), (x > 0).sum(),
                x.relu().count_nonzero()),
            x => (
                x.norm(), x.norm(1, p: 1), linalg.vector_norm(x, 3, [2]), linalg.norm(x, dims: [1, 2]),
                x.renorm(2, 0, 1)),
            x => (x.cumsum(1), x.cumprod(2), x.cummax(1), x.logcumsumexp(2), x.diff(), x.softmax(1), x.log_softmax(-1)),
            x => (x.sort(1, descending: true), x.argsort(), x.topk(2), x.kthvalue(2, 1), x.median()),
            x => x.quantile(T(0.25f, 0.5f), 2),
            x => (
                x.view(8, 6) * 2, x.reshape(-1, 3) * 2, x.flatten(1) * 2, x.unflatten(2, 2, 3) * 2,
                x.unsqueeze(1).squeeze() * 2),
            x => (
                x.permute(2, 0, 1).contiguous(), x.transpose(0, 1).reshape(4, -1), x.movedim([0], [2]) * 2, x[0].T * 2),
            x => (
                x[1] * 2, x[.., 1..3, ^2..] * 2,
                x[TensorIndex.Ellipsis, TensorIndex.None, TensorIndex.Slice(1, null, 2)] * 2),
            x => (x.narrow(1, 1, 2) * 2, x.select(2, -1) * 2, x.unfold(2, 3, 2) * 2, x.diagonal(1, 1, 2) * 2),
            x => (x.exp().chunk(3, 2), x.exp().split([1, 3], 1), x.exp().unbind(), x.exp().tensor_split(4, 2)),
            x => (x[.., ..1].expand(2, 3, 6) * 2, x.repeat(2, 1, 2), x.tile([2]), x.repeat_interleave(2, 1)),
            x => (
                x.flip(0, 2), x.roll(2, 1), x.rot90(), x.tril(), x.triu(1), x.diag_embed(), x[0, 0].diag(),
                x[0].trace()),
            x => (x.to(int64), x.to(int32), x.@bool(), x.abs().to(uint8), (x > 0).type_as(x), x.clone().detach()),
            x => (x.half().@float(), x.to(bfloat16).@float()),
            { x => x.@double().sum(), new Decline("aten::_to_copy", "float64") },
            x => (x + zeros_like(x), x + ones(6), x * full_like(x, 2), x + x.new_ones(4, 1), x[0, .., ..4] + eye(4)),
            x => (x * arange(6), x + linspace(0, 1, 6), x * T(1, 2, 3, 4, 5, 6), x * hann_window(6)),
            { x => x + randn_like(x), Draws("aten::randn_like") },
            x => (x.bmm(x.mT), x.matmul(x[0].t()), x.bmm(x.mT).baddbmm(x[.., .., ..4], x[.., .., 2..])),
            { x => (x > 0).nonzero() * 2, Varies("aten::nonzero") },
            { x => x.round().unique().output * 2, Varies("aten::_unique2") },
            x => fft.rfft(x).abs(),
            { x => (x[0, .., ..4] + (9 * eye(4))).inverse(), Unlowered("aten::linalg_inv_ex") },
        },
        new(() => [randn(4, 4), randperm(4)[..3], randn(3, 4)])
        {
            (x, i, _) => (
                x[i], x[TensorIndex.Colon, TensorIndex.Tensor(i)], x.index(i, i), x.index_select(1, i), x.take(i)),
            (x, i, _) => (x.gather(1, i.view(3, 1)), x[..3].take_along_dim(i.view(3, 1), 1)),
            (x, i, y) => (x.scatter(0, i.view(3, 1), y), x.scatter_add(0, i.view(3, 1).expand(3, 4), y)),
            (x, i, y) => (
                x.index_add(0, i, y, 2), x.index_copy(0, i, y), x.index_fill(1, i, 2), x.clone().index_put_(y, i)),
        },
        new(() => [randint(-9, 9, [3, 4]), randint(1, 5, [3, 4])])
        {
            (i, j) => (i + j, i * j, i / j, i % j, i.div(j, RoundingMode.floor), i.abs(), i.pow(2), i.clamp(-2, 3)),
            (i, j) => (i & j, i | j, i ^ j, i.sum(1), i.cumsum(1), i.max(), i.eq(j), i.ne(0).@float(), i.isin(j)),
        });

    public static TheoryData<string> Names => [.. Table.Keys];

    [Theory]
    [MemberData(nameof(Names))]
    public void AgreesWithEager(string name) => Check(Table[name]);
}

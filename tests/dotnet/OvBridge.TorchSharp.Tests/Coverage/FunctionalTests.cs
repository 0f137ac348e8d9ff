using static OvBridge.Tests.Coverage.Gap;

namespace OvBridge.Tests.Coverage;

/// <summary>Every function of <c>torch.nn.functional</c> that a <c>forward</c> may call.</summary>
public sealed class FunctionalTests : CoverageTest
{
    private static readonly Dictionary<string, Case> Table = Cases.ByName(
        new(() => [randn(2, 4, 6) * 3, randn(4)])
        {
            (x, w) => F.prelu(x, w), (x, w) => F.group_norm(x, 2, w, w / 2), (x, w) => F.instance_norm(x, weight: w),
            (x, w) => F.batch_norm(x, w, w.exp(), w / 2, w / 3), (x, w) => F.layer_norm(x.mT, [4], w, w / 2),
        },
        new(() => [randn(2, 4, 6) * 3])
        {
            x => (F.celu(x, 0.7), F.elu(x, 0.7), F.selu(x), F.gelu(x), F.glu(x), F.mish(x), F.silu(x)),
            x => (F.hardshrink(x), F.hardsigmoid(x), F.hardswish(x), F.hardtanh(x), F.threshold(x, 0.1, 2)),
            x => (F.relu(x), F.relu6(x), F.leaky_relu(x), F.sigmoid(x), F.logsigmoid(x), F.tanh(x), F.tanhshrink(x)),
            x => (F.softmax(x, 1), F.softmin(x, 2), F.log_softmax(x, 0), F.softplus(x), F.softshrink(x), F.softsign(x)),
            x => F.silu(F.leaky_relu(F.hardswish(x, inplace: true), inplace: true), inplace: true), x => F.rrelu(x),
            x => F.dropout1d(F.dropout(x, training: false), training: false) * 2,
            x => F.alpha_dropout(F.feature_alpha_dropout(x)) * 2, { x => F.dropout(x) * 2, Draws("aten::bernoulli_") },
            x => (F.normalize(x), F.normalize(x, 1, -1)), x => F.local_response_norm(x, 2, 0.5),
            x => (F.avg_pool1d(x, 3, 2, 1), F.adaptive_avg_pool1d(x, 4), F.lp_pool1d(x, 2, 2)),
            x => (F.max_pool1d(x, 3), F.adaptive_max_pool1d(x, 4), F.adaptive_max_pool1d_with_indices(x, 4)),
            x => F.max_unpool1d(F.max_pool1d(x, 2), F.max_pool1d_with_indices(x, 2).indices, 2),
            x => (
                F.interpolate(x, [9], mode: InterpolationMode.Linear, align_corners: true),
                F.upsample_nearest1d(x, 9, null)),
            x => F.fold(x, (3, 4), (2, 2)),
        },
        new(() => [randn(2, 4, 6, 6)])
        {
            x => F.softmax2d(x), x => F.dropout2d(x, training: false) * 2, x => F.unfold(x, 3, padding: 1, stride: 2),
            x => (F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 3)),
            x => (F.avg_pool2d(x, [3, 2]), F.adaptive_avg_pool2d(x, [4, 1]), F.lp_pool2d(x, 2, 2)),
            x => (
                F.max_pool2d(x, [3, 2]), F.adaptive_max_pool2d(x, [4, 1]),
                F.adaptive_max_pool2d_with_indices(x, [4, 3])),
            x => F.max_unpool2d(F.max_pool2d(x, [2, 2]), F.max_pool2d_with_indices(x, [2, 2]).indices, [2, 2]),
            {
                x => (F.fractional_max_pool2d(x, 2, 3), F.fractional_max_pool2d_with_indices(x, 2, 4)),
                Draws("aten::rand")
            },
            x => (F.pad(x, [1, 2], value: 3), F.pad(x, [1, 2, 0, 3], PaddingModes.Reflect)),
            x => (F.pad(x, [1, 2, 0, 3], PaddingModes.Replicate), F.pad(x, [1, 2, 0, 3], PaddingModes.Circular)),
            x => (
                F.interpolate(x, scale_factor: [1.5, 2]),
                F.interpolate(x, [9, 4], mode: InterpolationMode.NearestExact)),
            x => F.interpolate(x, [9, 4], mode: InterpolationMode.Bilinear, align_corners: false),
            x => F.interpolate(x, [4, 3], mode: InterpolationMode.Bicubic, align_corners: false, antialias: true),
            x => F.interpolate(x, [4, 3], mode: InterpolationMode.Area),
            { x => F.upsample_nearest(x, [7, 8]), new FailsInEager("align_corners") },
            x => (
                F.upsample(x, [9, 4], mode: UpsampleMode.Bilinear), F.upsample_nearest2d(x, [3, 8]),
                F.upsample_bilinear(x, [9, 4])),
        },
        new(() => [randn([2, 2, 4, 4, 4])])
        {
            x => F.dropout3d(x, training: false) * 2, x => F.upsample_nearest3d(x, [5, 6, 3]),
            x => (F.avg_pool3d(x, [2, 2, 2]), F.adaptive_avg_pool3d(x, [3, 1, 2])),
            { x => F.adaptive_max_pool3d(x, [3, 1, 2]), new FailsInEager("adaptive_max_pool1d") },
            { x => F.adaptive_max_pool3d_with_indices(x, [3, 1, 2]), new FailsInEager("adaptive_max_pool1d") },
            x => F.max_unpool3d(F.max_pool3d(x, [2, 2, 2]), F.max_pool3d_with_indices(x, [2, 2, 2]).indices, [2, 2, 2]),
            {
                x => (F.fractional_max_pool3d(x, 2, 2), F.fractional_max_pool3d_with_indices(x, 2, 2)),
                Draws("aten::rand")
            },
        },
        new(() => [randn(2, 4, 6), randn(4, 4, 2), randn(4)])
        {
            (x, w, b) => (
                F.conv1d(x, w, b, 2), F.conv1d_padding(x, w, b, padding: Padding.Same), F.conv_transpose1d(x, w, b, 2)),
        },
        new(() => [randn(2, 4, 6, 5), randn(4, 4, 2, 3), randn(4)])
        {
            (x, w, b) => (
                F.conv2d(x, w, b), F.conv2d_padding(x, w, b, padding: Padding.Same), F.conv_transpose2d(x, w, b)),
        },
        new(() => [randn([1, 2, 4, 4, 4]), randn([2, 2, 2, 3, 1]), randn(2)])
        {
            (x, w, b) => (
                F.conv3d(x, w, b), F.conv3d_padding(x, w, b, padding: Padding.Same), F.conv_transpose3d(x, w, b)),
        },
        new(() => [randn(2, 3, 5, 5), randn(2, 2, 3)])
        {
            (x, theta) => F.grid_sample(x, F.affine_grid(theta, [2, 3, 4, 6]), align_corners: false),
            (x, theta) => F.grid_sample(
                x, F.affine_grid(theta, [2, 3, 4, 6], true), GridSampleMode.Nearest, GridSamplePaddingMode.Reflection,
                true),
        },
        new(() => [randn(2, 2, 5, 4), randn(2, 2, 5, 4), randn(5, 5)])
        {
            (q, k, _) => F.scaled_dot_product_attention(q, k, k * 2, is_casual: true),
            (q, k, mask) => F.scaled_dot_product_attention(q, k, k * 2, mask),
            (q, k, mask) => F.scaled_dot_product_attention(q[0], k[0], k[1], mask > -1),
        },
        new(() => [randn(3, 6), randn(3, 6), randn(2, 6, 6)]) { (x, y, w) => F.bilinear(x, y, w) },
        new(() => [randn(3, 6), randn(3, 6), rand(3, 6)])
        {
            (x, w, b) => F.linear(x, w, b[.., 0]),
            (x, y, _) => (F.cosine_similarity(x, y), F.pairwise_distance(x, y, 3)),
            (x, y, _) => (F.l1_loss(x, y), F.mse_loss(x, y), F.huber_loss(x, y), F.smooth_l1_loss(x, y)),
            (x, _, p) => (F.kl_div(x, p, false, Reduction.Sum), F.poisson_nll_loss(x, p * 4, full: true)),
            (x, _, p) => (F.binary_cross_entropy(x.sigmoid(), p), F.binary_cross_entropy_with_logits(x, p)),
            (x, y, p) => (
                F.hinge_embedding_loss(x, y.sign()), F.soft_margin_loss(x, y.sign()),
                F.multilabel_soft_margin_loss(x, p)),
            (x, y, z) => (F.margin_ranking_loss(x, z, y.sign()), F.cosine_embedding_loss(x, z, y[.., 0].sign())),
            (x, y, z) => (F.triplet_margin_loss(x, y, z, swap: true), F.triplet_margin_with_distance_loss(x, y, z)),
            (x, y, variance) => F.gaussian_nll_loss(x, y, variance), (x, _, p) => F.cross_entropy(x, p.softmax(1)),
        },
        new(() => [randn(5, 3), randint(3, [5])])
        {
            (x, y) => (F.cross_entropy(x, y, label_smoothing: 0.1), F.nll_loss(x, y), F.multi_margin_loss(x, y)),
            (x, y) => x * F.one_hot(y, 3),
        },
        new(() => [randn(3, 6), randint(-1, 6, [3, 6])]) { (x, y) => F.multi_label_margin_loss(x, y) },
        new(() => [randn(6, 2, 4), randint(1, 4, [2, 2])])
        {
            { (x, y) => F.ctc_loss(x.log_softmax(2), y, L(6, 5), L(2, 1)), Unlowered("aten::ctc_loss") },
        });

    public static TheoryData<string> Names => [.. Table.Keys];

    [Theory]
    [MemberData(nameof(Names))]
    public void AgreesWithEager(string name) => Check(Table[name]);

    [Fact]
    public void NoFunctionIsLeftOut() =>
        Assert.Empty(LeftOut(typeof(F), method => !method.Name.EndsWith("_backward"), Table.Values));
}

using Xunit.Abstractions;
using static OvBridge.Tests.Coverage.Gap;
using static TorchSharp.torch.nn.utils.rnn;

namespace OvBridge.Tests.Coverage;

/// <summary>Every module that <c>torch.nn</c> makes, in evaluation mode.</summary>
public sealed class LayerTests(ITestOutputHelper output) : CoverageTest
{
    private static readonly Dictionary<string, Case> Table = Cases.ByName(
        new(() => [randn(2, 4, 6) * 3])
        {
            () => CELU(0.7), () => ELU(0.7), () => GELU(), () => GELU(TorchSharp.Modules.GELU.Approximate.tanh),
            () => GLU(), () => Hardshrink(), () => Hardsigmoid(), () => Hardswish(), () => Hardtanh(-1, 2),
            () => LeakyReLU(0.2), () => LogSigmoid(), () => LogSoftmax(1), () => Mish(), () => PReLU(4), () => RReLU(),
            () => ReLU(), () => ReLU(inplace: true), () => ReLU6(), () => SELU(), () => SiLU(), () => Sigmoid(),
            () => Softmax(1), () => Softmin(1), () => Softplus(2, 5), () => Softshrink(), () => Softsign(),
            () => Tanh(), () => Tanhshrink(), () => Threshold(0.1, 2),
        },
        new(() => [randn(2, 4, 6)])
        {
            () => Linear(6, 3), () => Linear(6, 3, hasBias: false), () => LayerNorm([4, 6]),
            () => LayerNorm(6, elementwise_affine: false), () => GroupNorm(2, 4), () => LocalResponseNorm(3, 0.5),
            () => BatchNorm1d(4), () => InstanceNorm1d(4), () => Conv1d(4, 2, 3, stride: 2, padding: 1),
            () => Conv1d(4, 2, 3, Padding.Same), () => Conv1d(4, 2, 3, padding: 2, padding_mode: PaddingModes.Circular),
            () => ConvTranspose1d(4, 2, 3, stride: 2, output_padding: 1), () => AvgPool1d(2), () => MaxPool1d(2),
            () => LPPool1d(2, 2), () => AdaptiveAvgPool1d(4), () => AdaptiveMaxPool1d(4), () => ConstantPad1d(1, 2),
            () => ReflectionPad1d(2), () => ReplicationPad1d(2), () => Fold((3, 4), (2, 2)),
            () => Upsample([9], mode: UpsampleMode.Linear, align_corners: false), () => MaxPool1d(2, 3, 1, 2, true),
        },

        // These give their input or a view of it, so OpenVINO needs an op after them to have work.
        new(() => [randn(2, 4, 6)])
        {
            () => Sequential(Identity(), Tanh()), () => Sequential(Flatten(), Tanh()),
            () => Sequential(Unflatten(1, [2, 2]), Tanh()), () => Sequential(Dropout(), Tanh()),
            () => Sequential(Dropout1d(), Tanh()), () => Sequential(AlphaDropout(), Tanh()),
            () => Sequential(FeatureAlphaDropout(), Tanh()),
        },
        new(() => [randn(2, 4, 6)])
        {
            {
                () => ModuleList(Linear(6, 5), Linear(5, 3)),
                (list, x) => list.Aggregate(x[0], (y, layer) => layer.call(y))
            },
            { () => ModuleDict(("head", Linear(6, 3))), (dict, x) => dict["head"].call(x[0]) },
            { () => ParameterList(Parameter(ones(6)), Parameter(ones(6))), (list, x) => (x[0] * list[0]) + list[1] },
            { () => ParameterDict(("scale", Parameter(ones(6)))), (dict, x) => x[0] * dict["scale"] },
        },
        new(() => [randn(2, 4, 6, 6)])
        {
            () => Conv2d(4, 2, 3), () => Conv2d(4, 8, 3, stride: 2, padding: 2, dilation: 2, groups: 4, bias: false),
            () => Conv2d(4, 2, 3, padding: 1, padding_mode: PaddingModes.Reflect),
            () => Conv2d(4, 2, (2, 3), Padding.Same),
            () => ConvTranspose2d(4, 2, 3, stride: 2, padding: 1, groups: 2), () => BatchNorm2d(4),
            () => BatchNorm2d(4, affine: false, track_running_stats: false), () => InstanceNorm2d(4),
            () => InstanceNorm2d(4, affine: true, track_running_stats: true), () => AvgPool2d(2),
            () => AvgPool2d(3, 2, 1, ceil_mode: true, count_include_pad: false), () => MaxPool2d(2),
            () => MaxPool2d(3, 2, 1, ceil_mode: true), () => LPPool2d(2, 2), () => AdaptiveAvgPool2d(4),
            () => AdaptiveMaxPool2d([4, 3]), () => ConstantPad2d(1, 2),
            () => ReflectionPad2d(2), () => ReplicationPad2d(2), () => ZeroPad2d((1, 0, -1, 2)), () => Softmax2d(),
            () => PixelShuffle(2), () => PixelUnshuffle(2), () => ChannelShuffle(2), () => Unfold(2),
            () => Upsample(scale_factor: [2, 2]),
            () => Upsample([9, 4], mode: UpsampleMode.Bilinear, align_corners: true),
            () => Upsample([9, 4], mode: UpsampleMode.Bicubic, align_corners: false),
            () => Sequential(Dropout2d(), Tanh()),
            { () => FractionalMaxPool2d(2, 3), Draws("aten::rand") },
        },
        new(() => [randn([2, 2, 4, 4, 4])])
        {
            () => Conv3d(2, 2, 3), () => ConvTranspose3d(2, 2, 3), () => BatchNorm3d(2), () => InstanceNorm3d(2),
            () => AvgPool3d(2), () => MaxPool3d(2), () => AdaptiveAvgPool3d(3),
            () => ConstantPad3d(1, 2), () => ReflectionPad3d(2), () => ReplicationPad3d(2),
            () => Upsample([5, 6, 3], mode: UpsampleMode.Trilinear, align_corners: false),
            () => Sequential(Dropout3d(), Tanh()),
            { () => FractionalMaxPool3d(2, 2), Draws("aten::rand") },
            { () => AdaptiveMaxPool3d([3, 2, 3]), new FailsInEager("Object reference not set") },
        },
        new(() => Pooled(F.max_pool1d_with_indices(randn(1, 2, 4), 2))) { () => MaxUnpool1d(2) },
        new(() => Pooled(F.max_pool2d_with_indices(randn(1, 2, 4, 4), [2, 2]))) { () => MaxUnpool2d(2) },
        new(() => Pooled(F.max_pool3d_with_indices(randn([1, 2, 4, 4, 4]), [2, 2, 2]))) { () => MaxUnpool3d(2) },
        new(() => [randint(9, [2, 4])])
        {
            () => Embedding(9, 3, padding_idx: 0), () => Embedding_from_pretrained(randn(9, 3)),
            () => EmbeddingBag(9, 3),
            () => EmbeddingBag_from_pretrained(randn(9, 3), mode: EmbeddingBagMode.Max),
        },
        new(() => [randint(9, [7]), cat([L(0), randint(7, [2]).sort().Values]), rand(7)])
        {
            () => EmbeddingBag(9, 3, mode: EmbeddingBagMode.Sum),
        },
        new(() => [randn(5, 2, 6)])
        {
            () => RNN(6, 3), () => RNN(6, 3, 2, NonLinearities.ReLU, bidirectional: true), () => GRU(6, 3),
            () => LSTM(6, 3), () => LSTM(6, 3, 2, bias: false, batchFirst: true, dropout: 0.5, bidirectional: true),
            () => TransformerEncoderLayer(6, 2, 8), () => TransformerEncoder(TransformerEncoderLayer(6, 2, 8), 2),
        },
        new(() => [randn(5, 3, 6), randint(1, 6, [3]).sort(descending: true).Values])
        {
            {
                () => LSTM(6, 4),
                (lstm, x) => pad_packed_sequence(lstm.call(pack_padded_sequence(x[0] * 2, x[1])).Item1).Item1 * 2,
                Varies("aten::_pack_padded_sequence")
            },
        },
        new(() => [randn(5, 2, 6), randn(4, 2, 3)]) { () => GRU(6, 3, 2, bidirectional: true) },
        new(() => [randn(5, 2, 6), (randn(2, 2, 3), randn(2, 2, 3))]) { () => LSTM(6, 3, 2) },
        new(() => [randn(3, 6)]) { () => RNNCell(6, 3), () => GRUCell(6, 3) },
        new(() => [randn(3, 6), (randn(3, 4), randn(3, 4))]) { () => LSTMCell(6, 4) },
        new(() => [randn(5, 2, 8), randn(4, 2, 8), randn(4, 2, 8), null, true])
        {
            () => MultiheadAttention(8, 2), () => MultiheadAttention(8, 2, add_bias_kv: true, add_zero_attn: true),
        },
        new(() => [randn(5, 2, 8), randn(4, 2, 3), randn(4, 2, 3), PaddingMask(4), false, randn(5, 4)])
        {
            () => MultiheadAttention(8, 2, kdim: 3, vdim: 3),
        },
        new(() => [randn(5, 2, 8), CausalMask(5), PaddingMask(5)])
        {
            () => TransformerEncoderLayer(8, 2, 16, activation: Activations.GELU),
        },
        new(() => [randn(5, 2, 8), randn(4, 2, 8)])
        {
            () => Transformer(8, 2, 1, 1, 16), () => TransformerDecoderLayer(8, 2, 16),
            { () => Transformer(8, 4, 1, 1, 16), (model, x) => model.call(x[0], x[1], null, CausalMask(4)) },
        },
        new(() => [randn(5, 2, 8), randn(4, 2, 8), CausalMask(5), null, null, PaddingMask(4)])
        {
            () => TransformerDecoder(TransformerDecoderLayer(8, 2, 16), 2),
        },
        new(() => [randn(3, 6), randn(3, 6)])
        {
            () => Bilinear(6, 6, 2), () => CosineSimilarity(), () => PairwiseDistance(), () => HuberLoss(0.5),
            () => KLDivLoss(reduction: Reduction.Sum), () => L1Loss(), () => MSELoss(), () => PoissonNLLLoss(),
            () => SmoothL1Loss(),
        },
        new(() => [rand(3, 6), rand(3, 6).round()])
        {
            () => BCELoss(), () => BCEWithLogitsLoss(rand(6), Reduction.None, rand(6)),
            () => MultiLabelSoftMarginLoss(),
        },
        new(() => [randn(3, 6), randn(3, 6).sign()]) { () => HingeEmbeddingLoss(), () => SoftMarginLoss() },
        new(() => [randn(5, 3), randint(3, [5])])
        {
            () => CrossEntropyLoss(), () => CrossEntropyLoss(rand(3), 1, Reduction.Sum), () => NLLLoss(),
            () => MultiMarginLoss(),
        },
        new(() => [randn(3, 6), randint(-1, 6, [3, 6])]) { () => MultiLabelMarginLoss() },
        new(() => [randn(3, 6), randn(3, 6), rand(3, 6)])
        {
            () => GaussianNLLLoss(), () => TripletMarginLoss(), () => TripletMarginWithDistanceLoss(),
        },
        new(() => [randn(3, 6), randn(3, 6), randn(3).sign()]) { () => CosineEmbeddingLoss() },
        new(() => [randn(6), randn(6), randn(6).sign()]) { () => MarginRankingLoss() },
        new(() => [randn(6, 2, 4).log_softmax(2), randint(1, 4, [2, 2]), randint(4, 7, [2]), L(2, 1)])
        {
            { () => CTCLoss(), Unlowered("aten::ctc_loss") },
        });

    public static TheoryData<string> Names => [.. Table.Keys];

    [Theory]
    [MemberData(nameof(Names))]
    public void AgreesWithEager(string name) => Check(Table[name]);

    // Autograd decides which ops a layer arrives as.
    [Theory]
    [MemberData(nameof(Names))]
    [Trait("Category", "Slow")]
    public void AgreesInOtherAutogradModes(string name)
    {
        Case row = Table[name];
        Check(row, () => inference_mode());

        // libtorch's instance norm writes its statistics back even in evaluation mode.
        bool writes = row.Calls(nameof(InstanceNorm2d)) && name.Contains("track_running_stats: true");
        Check(writes ? row with { Gap = new Decline("autograd", "writes to a tensor") } : row, () => enable_grad());
    }

    [Fact]
    public void NoFactoryIsLeftOut() => Assert.Empty(LeftOut(typeof(nn), MakesAModule, Table.Values));

    [Fact]
    public void AtLeast95PercentRunWhollyOnOpenVino()
    {
        string[] factories = Methods(typeof(nn), MakesAModule);
        string[] gaps = [.. factories.Where(name => Table.Values.Any(row => row.Gap is not null && row.Calls(name)))];
        output.WriteLine($"Of {factories.Length} factories, these have a gap: {string.Join(", ", gaps)}.");
        Assert.InRange(gaps.Length, 0, factories.Length / 20);
    }

    private static object[] Pooled((Tensor Values, Tensor Indices) pooled) => [pooled.Values, pooled.Indices];

    private static Tensor CausalMask(int length) => full(length, length, float.NegativeInfinity).triu(1);

    private static Tensor PaddingMask(int length) => arange(length) >= randint(1, length, [2, 1]);
}

using static TorchSharp.torchvision.ops;
using static TorchSharp.torchvision.transforms;

namespace OvBridge.Tests.Coverage;

/// <summary>TorchVision's layers in evaluation mode, and the transforms and box functions around a model.</summary>
public sealed class VisionOpTests : CoverageTest
{
    private static readonly Dictionary<string, Case> Table = Cases.ByName(
        new(() => [randn(2, 4, 6, 6)])
        {
            () => Conv2dNormActivation(4, 3), () => MLP(6, [5, 3]), () => SqueezeExcitation(4, 2),
            () => Sequential(Permute(0, 2, 3, 1), Tanh()),
            () => Sequential(DropBlock2d(0.5, 3), Tanh()),
            () => Sequential(StochasticDepth(0.5, torchvision.StochasticDepth.Mode.Row), Tanh()),
        },
        new(() => [randn([1, 2, 4, 4, 4])])
        {
            () => Conv3dNormActivation(2, 3), () => Sequential(DropBlock3d(0.5, 3), Tanh()),
        },
        new(() => [randint(256, [2, 3, 10, 12], uint8)])
        {
            () => Compose(
                ConvertImageDtype(float32),
                Resize(8, 8, InterpolationMode.Bilinear, antialias: true),
                CenterCrop(6),
                Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.4])),
        },
        new(() => [rand(2, 3, 10, 12)])
        {
            () => Resize(7, 5), () => Grayscale(), () => HorizontalFlip(), () => Pad([1, 2, 0, 3]), () => Invert(),
            () => AdjustContrast(1.5), () => AdjustGamma(0.7), () => AdjustHue(0.2), () => AdjustSharpness(2),
            () => ConvertImageDtype(uint8),
        },
        new(() => [Boxes(), Boxes()])
        {
            (a, b) => (box_area(a), box_iou(a, b), generalized_box_iou(a, b), distance_box_iou(a, b)),
            (a, _) => box_convert(a, BoxFormats.xyxy, BoxFormats.cxcywh),
        });

    public static TheoryData<string> Names => [.. Table.Keys];

    [Theory]
    [MemberData(nameof(Names))]
    public void AgreesWithEager(string name) => Check(Table[name]);

    // Its forward replaces its own bias, so eager has to run on a twin.
    [Fact]
    public void FrozenBatchNormAgreesWithEager()
    {
        Report report = MatchesTwin(() => Randomised(FrozenBatchNorm2d(4)), _ => randn(2, 4, 3, 3));
        Assert.True(report.Replays > 0 && report.FellBack.Count == 0, report.ToString());
    }

    [Fact]
    public void NoOtherLayerIsLeftOut() =>
        Assert.Equal([nameof(FrozenBatchNorm2d)], LeftOut(typeof(torchvision.ops), MakesAModule, Table.Values));

    private static Tensor Boxes() => rand(5, 2, 2).cumsum(1).flatten(1);
}

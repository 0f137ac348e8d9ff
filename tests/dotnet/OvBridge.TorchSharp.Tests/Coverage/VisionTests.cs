using System.Text.Json.Nodes;
using static TorchSharp.torchvision.models;

namespace OvBridge.Tests.Coverage;

/// <summary>Every TorchVision model, in evaluation mode.</summary>
public sealed class VisionTests : CoverageTest
{
    private static readonly Dictionary<string, Case> Quick = Cases.ByName(
        new(() => [Images(1, 64)])
        {
            () => resnet18(), () => mobilenet_v2(), () => mobilenet_v3_small(), () => googlenet(transform_input: true),
            () => alexnet(),
        },
        new(() => [Images(1, 107)]) { () => inception_v3(transform_input: true) });

    // Every VGG has a classifier of half a gigabyte, whatever the size of its input.
    private static readonly Dictionary<string, Case> Slow = Cases.ByName(
        new(() => [Images(1, 64)])
        {
            () => resnet34(), () => resnet101(), () => resnet152(), () => wide_resnet50_2(), () => wide_resnet101_2(),
            () => resnext50_32x4d(), () => resnext101_32x8d(), () => resnext101_64x4d(), () => vgg11_bn(),
            () => vgg13(), () => vgg13_bn(), () => vgg16(), () => vgg16_bn(), () => vgg19(), () => vgg19_bn(),
        },
        new(() => [Images(1, 224)])
        {
            () => resnet50(), () => mobilenet_v3_large(), () => googlenet(), () => vgg11(),
        },
        new(() => [Images(1, 299)]) { () => inception_v3() });

    public static TheoryData<string> QuickNames => [.. Quick.Keys];

    public static TheoryData<string> SlowNames => [.. Slow.Keys];

    [Theory]
    [MemberData(nameof(QuickNames))]
    public void FamilyAgreesWithEager(string name) => Check(Calibrated(Quick[name]), Quick[name].Arguments);

    [Theory]
    [MemberData(nameof(SlowNames))]
    [Trait("Category", "Slow")]
    public void VariantAgreesWithEager(string name) => Check(Calibrated(Slow[name]), Slow[name].Arguments);

    [RealWeightsFact]
    public void ResNet18WithRealWeights()
    {
        var model = resnet18();
        byte[] file = File.ReadAllBytes(RealWeightsFactAttribute.Path);
        int start = 8 + (int)BitConverter.ToInt64(file);
        JsonNode header = JsonNode.Parse(file.AsSpan(8..start));
        foreach ((string key, Tensor weight) in model.state_dict().Where(entry => entry.Value.is_floating_point()))
        {
            JsonNode offsets = header[key]["data_offsets"];
            using Tensor stored = empty(weight.shape, (string)header[key]["dtype"] == "F16" ? float16 : float32);
            stored.bytes = file.AsSpan((start + (int)offsets[0])..(start + (int)offsets[1]));
            weight.copy_(stored);
        }

        model.eval();
        Check(model, () => [Images(1, 224)]);
    }

    [Fact]
    public void NoModelIsLeftOut() =>
        Assert.Empty(LeftOut(typeof(torchvision.models), MakesAModule, [.. Quick.Values, .. Slow.Values]));

    // Smooth, so that deep layers tell images apart. White noise averages out.
    private static Tensor Images(int count, int size) =>
        F.interpolate(randn(count, 3, 5, 5) * 2, [size, size], mode: InterpolationMode.Bilinear, align_corners: false)
        + (randn(count, 3, size, size) / 4);

    // An untrained network's output hardly depends on its input, unless its layers keep their scale.
    // The last norm of a residual branch stays small, or else a deep ResNet magnifies rounding errors.
    private static Module Calibrated(Case row)
    {
        var model = (Module<Tensor, Tensor>)row.Make();
        foreach ((string name, Tensor weight) in model.named_parameters())
        {
            _ = weight.dim() > 1 ? init.kaiming_normal_(weight)
                : name.EndsWith("bias") ? weight.normal_(0, 0.1)
                : name.EndsWith("bn3.weight") ? weight.uniform_(0.1, 0.3)
                : weight.uniform_(0.5, 1);
        }

        model.eval();
        foreach (var norm in model.modules().OfType<TorchSharp.Modules.BatchNorm>())
        {
            norm.train();
            norm.momentum = 1;
        }

        using (NewDisposeScope())
        {
            model.call(cat([.. Enumerable.Range(0, 4).Select(_ => (Tensor)row.Arguments()[0])]));
        }

        model.eval();
        return model;
    }

    private sealed class RealWeightsFactAttribute : FactAttribute
    {
        public static readonly string Path =
            $"{Environment.GetEnvironmentVariable("OVBRIDGE_TEST_MODELS")}/resnet18/model.safetensors";

        public RealWeightsFactAttribute() =>
            Skip = File.Exists(Path) ? null : "OVBRIDGE_TEST_MODELS names no folder with resnet18.";
    }
}

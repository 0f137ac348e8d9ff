using System.Collections;
using System.Text.Json;
using System.Text.Json.Serialization;

namespace OvBridge;

/// <summary>Where an op runs when both OpenVINO and the framework can run it.</summary>
public enum Placement
{
    /// <summary>What is slower on OpenVINO stays in the framework.</summary>
    Fastest,

    /// <summary>All that can run on OpenVINO does.</summary>
    OpenVino,
}

/// <summary>What a model is tuned for.</summary>
public enum Goal
{
    /// <summary>One call uses all the threads, and calls take turns.</summary>
    Latency,

    /// <summary>Calls from several threads run side by side.</summary>
    Throughput,
}

/// <summary>One size that varies between calls.</summary>
/// <param name="Argument">The position of the argument.</param>
/// <param name="Dim">Its dimension, which may count from the end.</param>
/// <param name="Low">The least size.</param>
/// <param name="High">The greatest size.</param>
public readonly record struct DynamicSize(int Argument, int Dim, long Low, long High);

/// <summary>
/// How a model is compiled or loaded. A property that is null takes its value from <see cref="OpenVino.Configure"/>,
/// then from an <c>OVBRIDGE_*</c> environment variable, then from the built-in default.
/// </summary>
public sealed record Options
{
    /// <summary>An OpenVINO device, such as <c>GPU</c> or <c>AUTO</c>. The default is <c>CPU</c>.</summary>
    public string? Device { get; init; }

    /// <summary>
    /// <c>f32</c> (the default), <c>bf16</c>, <c>f16</c>, <c>int8</c>, <c>int8-weights</c>, <c>int4-weights</c> or
    /// <c>auto</c>.
    /// </summary>
    public string? Precision { get; init; }

    /// <summary>
    /// Sample inputs for a lower precision: a <c>DataLoader</c>, or any sequence of tensors, or of tuples, lists or
    /// dictionaries of them. Tensors beyond those of a call are labels.
    /// </summary>
    [JsonIgnore]
    public IEnumerable? Calibration { get; init; }

    /// <summary>The relative L2 error that a lower precision may cost on any output. The default is 0.05.</summary>
    [JsonNumberHandling(JsonNumberHandling.AllowNamedFloatingPointLiterals)]
    public double? MaxError { get; init; }

    /// <summary>
    /// Measures the error in place of the L2 norm, as <c>(actual, expected)</c> or <c>(actual, expected, labels)</c>.
    /// </summary>
    [JsonIgnore]
    public Delegate? Metric { get; init; }

    /// <summary>If false, what cannot run on OpenVINO throws <see cref="UnsupportedOpException"/>.</summary>
    public bool? Fallback { get; init; }

    /// <summary>The default is <see cref="Placement.Fastest"/>, unless <see cref="Fallback"/> is false.</summary>
    public Placement? Placement { get; init; }

    /// <summary>A region of fewer ops stays in the framework. The default, 0, goes by the time that it would save.</summary>
    public long? MinRegionOps { get; init; }

    /// <summary>Only this many regions, the largest, run on OpenVINO. The default, 0, is no limit.</summary>
    public long? MaxRegions { get; init; }

    /// <summary>The sizes that vary. This asserts that the model's control flow does not depend on them.</summary>
    [JsonIgnore]
    public IReadOnlyList<DynamicSize>? Dynamic { get; init; }

    /// <summary>ATen ops to keep in the framework, such as <c>aten::relu</c>.</summary>
    public IReadOnlyList<string>? DisabledOps { get; init; }

    /// <summary>A folder that keeps compiled models and the choice of precision for later processes.</summary>
    public string? CacheDir { get; init; }

    /// <summary>The most that <see cref="CacheDir"/> holds, in megabytes. The default is 4096.</summary>
    public long? CacheLimitMb { get; init; }

    /// <summary>Threads for one call on the CPU. The default, 0, chooses by the size of the model.</summary>
    public int? Threads { get; init; }

    /// <summary>The default is <see cref="Goal.Latency"/>.</summary>
    public Goal? OptimizeFor { get; init; }

    /// <summary>If true, the report has OpenVINO's time for each module and op.</summary>
    public bool? Profile { get; init; }

    /// <summary>If false, the graph is not rewritten for this processor, which takes less memory and more time.</summary>
    public bool? Rewrites { get; init; }

    /// <summary>A folder into which each compile writes the graph of every stage.</summary>
    public string? DumpDir { get; init; }

    /// <summary>If false, a compiled model runs as the original does.</summary>
    public bool? Enabled { get; init; }

    /// <summary>OpenVINO's own properties, which override those that OvBridge sets.</summary>
    public IReadOnlyDictionary<string, string>? Config { get; init; }

    /// <summary>If true, an export replaces files that exist.</summary>
    public bool? Overwrite { get; init; }

    /// <summary>If true, an export stores weights as float16, in half the space, and still computes as before.</summary>
    [JsonPropertyName("f16_weights")]
    public bool? F16Weights { get; init; }

    /// <summary>Text for an export to store, such as labels. <see cref="OvModel.Metadata"/> reads it back.</summary>
    public IReadOnlyDictionary<string, string>? Metadata { get; init; }

    [JsonInclude, JsonPropertyName("dynamic")]
    internal Dictionary<int, Dictionary<int, long[]>>? DynamicRanges => Dynamic?
        .GroupBy(size => size.Argument)
        .ToDictionary(
            sizes => sizes.Key,
            sizes => sizes
                .GroupBy(size => size.Dim)
                .ToDictionary(dim => dim.Key, dim => new[] { dim.Last().Low, dim.Last().High }));

    /// <summary>Options that come from Python, in place of the properties.</summary>
    internal string? Json { get; init; }

    /// <summary>The options as the core reads them. The core alone checks them.</summary>
    internal static string ToJson(Options? options) =>
        options is null ? "{}" : options.Json ?? JsonSerializer.Serialize(options, CoreJson.Default.CoreOptions);
}

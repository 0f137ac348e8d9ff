using System.Text.Json.Serialization;

namespace OvBridge;

/// <summary>Something that ran in the framework.</summary>
/// <param name="Op">The ATen op.</param>
/// <param name="Module">The path of the module that called it, which is empty at the root.</param>
/// <param name="Cause">Why OpenVINO did not run it.</param>
/// <param name="Remedy">What would change that.</param>
public sealed record Fallback(string Op, string Module, string Cause, string Remedy);

/// <summary>What has run on OpenVINO so far, and what has not and why. It prints as a table.</summary>
public sealed class Report
{
    [JsonConstructor]
    internal Report(
        IReadOnlyDictionary<string, long> ranOnOpenVino,
        IReadOnlyList<Fallback> fellBack,
        long traces,
        long compiles,
        long replays,
        string precision,
        string table) =>
        (RanOnOpenVino, FellBack, Traces, Compiles, Replays, Precision, Table) =
        (ranOnOpenVino, fellBack, traces, compiles, replays, precision, table);

    /// <summary>A count for each ATen op that OpenVINO ran, by a name such as <c>aten::relu</c>.</summary>
    [JsonPropertyName("ran_on_openvino")]
    public IReadOnlyDictionary<string, long> RanOnOpenVino { get; }

    /// <summary>What ran in the framework instead.</summary>
    public IReadOnlyList<Fallback> FellBack { get; }

    /// <summary>How many calls ran eagerly to be recorded.</summary>
    public long Traces { get; }

    /// <summary>How many plans were compiled.</summary>
    public long Compiles { get; }

    /// <summary>How many calls a compiled plan served.</summary>
    public long Replays { get; }

    /// <summary>The precision that OpenVINO computes in.</summary>
    public string Precision { get; }

    [JsonInclude]
    internal string Table { get; }

    /// <summary>The report as a table.</summary>
    public override string ToString() => Table;

    internal static Report Of(FunctionHandle function)
    {
        Native.ovb_function_report(function, out ReportHandle report).ThrowIfSet();
        using (report)
        {
            Native.ovb_report_json(report, out string json).ThrowIfSet();
            return CoreJson.Parse<Report>(json);
        }
    }
}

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
    private readonly ReportHandle _handle;
    private readonly ReportDocument _document;

    private Report(ReportHandle handle)
    {
        _handle = handle;
        Native.ovb_report_freeze(handle).ThrowIfSet();
        _document = CoreJson.Parse<ReportDocument>(ToJson());
    }

    /// <summary>A count for each ATen op that OpenVINO ran, by a name such as <c>aten::relu</c>.</summary>
    public IReadOnlyDictionary<string, long> RanOnOpenVino => _document.RanOnOpenVino;

    /// <summary>What ran in the framework instead.</summary>
    public IReadOnlyList<Fallback> FellBack => _document.FellBack;

    /// <summary>How many calls ran eagerly to be recorded.</summary>
    public long Traces => _document.Traces;

    /// <summary>How many plans were compiled.</summary>
    public long Compiles => _document.Compiles;

    /// <summary>How many calls a compiled plan served.</summary>
    public long Replays => _document.Replays;

    /// <summary>The precision that OpenVINO computes in.</summary>
    public string Precision => _document.Precision;

    /// <summary>The error that the accuracy gate measured for the precision, or 0 at f32.</summary>
    public double Error => _document.Error;

    /// <summary>The layers that the accuracy gate keeps in f32, by the paths of their modules.</summary>
    public IReadOnlyList<string> KeptInFloat => _document.KeptInFloat;

    /// <summary>What else is worth knowing, such as an unknown name in <see cref="Options.DisabledOps"/>.</summary>
    public IReadOnlyList<string> Notes => _document.Notes;

    /// <summary>
    /// With <see cref="Options.Profile"/>: OpenVINO's time over all replays for each module and its children. The
    /// root's path is empty.
    /// </summary>
    public IReadOnlyDictionary<string, double> SecondsByModule => _document.SecondsByModule;

    /// <summary>With <see cref="Options.Profile"/>: OpenVINO's time over all replays for each op.</summary>
    public IReadOnlyDictionary<string, double> SecondsByOp => _document.SecondsByOp;

    /// <summary>The report as a table.</summary>
    public override string ToString()
    {
        Native.ovb_report_table(_handle, out string table).ThrowIfSet();
        return table;
    }

    /// <summary>All of the report, as JSON.</summary>
    public string ToJson()
    {
        Native.ovb_report_json(_handle, out string json).ThrowIfSet();
        return json;
    }

    /// <summary>A page with the module tree, which needs no other file.</summary>
    public string ToHtml()
    {
        Native.ovb_report_html(_handle, out string html).ThrowIfSet();
        return html;
    }

    /// <summary>Writes or replaces a file, in the form that its extension names: .html, .json or .txt.</summary>
    /// <exception cref="OvBridgeException">The extension is another, or the file cannot be written.</exception>
    public void Save(string path) => Native.ovb_report_save(_handle, path).ThrowIfSet();

    internal static Report Of(FunctionHandle function)
    {
        Native.ovb_function_report(function, out ReportHandle report).ThrowIfSet();
        return new Report(report);
    }
}

internal sealed record ReportDocument(
    [property: JsonPropertyName("ran_on_openvino")] Dictionary<string, long> RanOnOpenVino,
    Fallback[] FellBack,
    long Traces,
    long Compiles,
    long Replays,
    string Precision,
    double Error,
    string[] KeptInFloat,
    string[] Notes,
    Dictionary<string, double> SecondsByModule,
    Dictionary<string, double> SecondsByOp);

namespace OvBridge.Tests.Coverage;

/// <summary>Why a case does not run wholly on OpenVINO. A gap that has closed fails its test.</summary>
public abstract record Gap
{
    public static Decline Draws(string op) => new(op, "random stream");

    public static Decline Varies(string op) => new(op, "depends on");

    public static Decline Unlowered(string op) => new(op, "it has no lowering");
}

/// <summary>The op runs in TorchSharp, and the report's cause has this text in it.</summary>
public sealed record Decline(string Op, string Cause) : Gap;

/// <summary>TorchSharp itself throws, with this text in its message.</summary>
public sealed record FailsInEager(string Message) : Gap;

using System.Text.Json.Nodes;

namespace OvBridge;

/// <summary>Why a call cannot be replayed, as a row of the report.</summary>
internal sealed record Obstacle(string Cause, string Remedy, string? Module = null, string Op = "call")
{
    /// <summary>It lies in the module at <paramref name="path"/>, unless it names one itself.</summary>
    public string ToJson(string path) =>
        new JsonObject { ["op"] = Op, ["module"] = Module ?? path, ["cause"] = Cause, ["remedy"] = Remedy }
            .ToJsonString();
}

internal sealed class ObstacleException(string cause, string remedy) : Exception(cause)
{
    public Obstacle Obstacle { get; } = new(cause, remedy);
}

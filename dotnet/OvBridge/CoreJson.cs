using System.Text.Json;
using System.Text.Json.Serialization;

namespace OvBridge;

/// <summary>The core's JSON documents. Generated code keeps them working in a trimmed application.</summary>
[JsonSourceGenerationOptions(
    PropertyNamingPolicy = JsonKnownNamingPolicy.SnakeCaseLower, UseStringEnumConverter = true)]
[JsonSerializable(typeof(Options), TypeInfoPropertyName = "CoreOptions")]
[JsonSerializable(typeof(ReportDocument))]
[JsonSerializable(typeof(LogMessage[]))]
[JsonSerializable(typeof(ModelDescription))]
[JsonSerializable(typeof(string[]))]
internal sealed partial class CoreJson : JsonSerializerContext
{
    public static T Parse<T>(string json) => (T)JsonSerializer.Deserialize(json, typeof(T), Default)!;
}

internal sealed record ModelDescription(
    ModelDescription.Port[] Inputs, ModelDescription.Port[] Outputs, Dictionary<string, string> Metadata)
{
    internal sealed record Port(string Name, long Dtype, long[]? Sizes);
}

namespace OvBridge;

/// <summary>What Python's <c>ovbridge.dotnet</c> calls by reflection. The two share one core.</summary>
internal static class PythonHost
{
    public static Options OptionsFrom(string json) => new() { Json = json };

    /// <summary>The address of the <c>ovb_function</c> behind a compiled module.</summary>
    public static long FunctionOf(Module compiled) => ((IStandIn)compiled).Function.Handle.DangerousGetHandle();
}

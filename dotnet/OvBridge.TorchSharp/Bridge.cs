namespace OvBridge;

/// <summary>Compiles and exports TorchSharp modules and functions.</summary>
public static partial class Bridge
{
    /// <summary>What has run on OpenVINO so far, and what has not and why.</summary>
    /// <exception cref="ArgumentException">The module is not one that <c>Compile</c> returned.</exception>
    public static Report Report(this Module compiled) => FunctionOf(compiled).Report();

    private static CompiledFunction FunctionOf(Module compiled)
    {
        ArgumentNullException.ThrowIfNull(compiled);
        return compiled is IStandIn standIn
            ? standIn.Function
            : throw new ArgumentException(
                $"Expected the module that Compile returned, but found a {compiled.GetType().Name}.", nameof(compiled));
    }
}

internal interface IStandIn
{
    CompiledFunction Function { get; }
}

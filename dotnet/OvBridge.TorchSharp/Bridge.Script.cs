using System.Runtime.CompilerServices;
using static TorchSharp.torch.nn;

namespace OvBridge;

public static partial class Bridge
{
    /// <summary>Compiles what the untyped <c>torch.jit.load</c> returns, if it maps a tensor to a tensor.</summary>
    /// <remarks>For any other signature, give <c>load</c> its type arguments.</remarks>
    /// <exception cref="OvBridgeException">An option is invalid, or a native library is missing.</exception>
    [OverloadResolutionPriority(-1)]
    public static Module<Tensor, Tensor> Compile(this torch.jit.ScriptModule model, Options? options = null) =>
        new StandIn<Tensor, Tensor>(new CompiledFunction(CallableOf(model), options));

    /// <summary>Exports what the untyped <c>torch.jit.load</c> returns, on one example.</summary>
    /// <exception cref="UnsupportedOpException">Some of the model cannot run on OpenVINO.</exception>
    /// <exception cref="OvBridgeException">The file cannot be written.</exception>
    [OverloadResolutionPriority(-1)]
    public static void Export(this torch.jit.ScriptModule model, string path, Tensor input, Options? options = null) =>
        Exporter.Export(CallableOf(model), path, [input], options);

    private static Callable CallableOf(torch.jit.ScriptModule model)
    {
        ArgumentNullException.ThrowIfNull(model);
        Func<Tensor, object> call = input => model.call(input);
        return new(model, call, values => call((Tensor)values[0]!));
    }
}

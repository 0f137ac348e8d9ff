namespace OvBridge;

/// <summary>
/// A model, compiled once more for a calibration alone. Its calls leave the model and the generator as they were.
/// </summary>
internal sealed class Rehearsal : IDisposable
{
    private readonly Snapshot _state;
    private readonly (Tensor Tensor, Tensor Copy)[] _values;
    private readonly Func<IReadOnlyList<Tensor>, Inputs> _copier;
    private readonly Tensor _generator = torch.get_rng_state();

    public Rehearsal(Callable callable, Options options, object?[] values)
    {
        var arguments = new Arguments(values);
        callable.Meet(arguments);
        _state = new Snapshot(callable, "", restorable: true);
        var call = new Inputs(arguments, _state);
        _copier = call.Copier();
        Call = new(call.Tensors, []);
        Samples = new(call.Tensors, [.. call.Describe(callable).Select(input => (string)input!["name"]!)]);
        _values = [.. TensorsIn(_state.Graph).Select(tensor => (tensor, tensor.detach().clone()))];
        Function = new CompiledFunction(callable, options with { Calibration = null, Metric = null, Enabled = true });
    }

    public CompiledFunction Function { get; }

    /// <summary>The call that is waiting.</summary>
    public Sample Call { get; }

    public Samples Samples { get; }

    public static Tensor[] TensorsIn(object? result) =>
        TensorsIn(new ObjectGraph([result], new() { Enters = Blueprint.CanCopy }));

    public object? Run(Sample sample)
    {
        Inputs inputs = _copier([.. sample.Inputs.Select(tensor => tensor.detach().clone())]);
        Tensor moved = torch.get_rng_state();
        torch.set_rng_state(_generator); // Each run of a sample draws the same numbers.
        try
        {
            return Function.Call(inputs.Arguments.Values);
        }
        finally
        {
            torch.set_rng_state(moved);
            Restore(thoroughly: false);
        }
    }

    public void Dispose()
    {
        Function.Dispose();
        Restore(thoroughly: true);
        torch.set_rng_state(_generator);
        _state.Native.Dispose();
    }

    private static Tensor[] TensorsIn(ObjectGraph graph) =>
        [.. graph.Nodes.Select(node => node.Value).OfType<Tensor>().Where(tensor => !tensor.IsInvalid)];

    // Calls seldom write to parameters, so those are compared only at the end.
    private void Restore(bool thoroughly)
    {
        _state.Restore();
        using IDisposable noGrad = torch.no_grad();
        foreach ((Tensor tensor, Tensor copy) in _values)
        {
            if ((thoroughly || tensor is not TorchSharp.Modules.Parameter) && !tensor.Equals(copy))
            {
                tensor.copy_(copy);
            }
        }
    }
}

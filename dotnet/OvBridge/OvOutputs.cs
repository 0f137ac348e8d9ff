using System.Numerics.Tensors;

namespace OvBridge;

/// <summary>The results of one run. They are ordinary managed tensors, which no later run changes.</summary>
public sealed class OvOutputs
{
    private readonly OvPort[] _ports;
    private readonly ITensor[] _tensors;

    internal OvOutputs(OvPort[] ports, ITensor[] tensors) => (_ports, _tensors) = (ports, tensors);

    /// <summary>The number of outputs.</summary>
    public int Count => _tensors.Length;

    /// <summary>The output at a position. A scalar has the shape [1].</summary>
    /// <exception cref="OvBridgeException">There is no such output, or its elements have another type.</exception>
    public Tensor<T> Get<T>(int index = 0)
    {
        if (index < 0 || index >= Count)
        {
            throw new OvBridgeException($"Expected an output from 0 to {Count - 1}, but found {index}.");
        }
        return _tensors[index] as Tensor<T>
            ?? throw new OvBridgeException($"Expected {_ports[index]}, but found {typeof(T).Name}.");
    }

    /// <summary>The output with a name.</summary>
    /// <exception cref="OvBridgeException">There is no such output, or its elements have another type.</exception>
    public Tensor<T> Get<T>(string name) =>
        Array.FindIndex(_ports, port => port.Name == name) is int index and >= 0
            ? Get<T>(index)
            : throw new OvBridgeException(
                $"Expected one of the outputs {string.Join(", ", _ports.Select(port => port.Name))}, "
                + $"but found `{name}`.");
}

using System.Numerics.Tensors;

namespace OvBridge;

/// <summary>An input or an output of a model.</summary>
public sealed class OvPort
{
    private readonly long[]? _sizes;

    internal OvPort(ModelDescription.Port port) =>
        (Name, Element, _sizes) = (port.Name, Element.Of((OvbDtype)port.Dtype), port.Sizes);

    /// <summary>Its name in the model file.</summary>
    public string Name { get; }

    /// <summary>The type of its elements, such as <see cref="float"/>.</summary>
    public Type ElementType => Element.Type;

    /// <summary>Its sizes, with -1 for each that varies. Null if even the rank varies.</summary>
    public IReadOnlyList<long>? Shape => _sizes?.AsReadOnly();

    internal Element Element { get; }

    internal bool IsStatic => _sizes is not null && !_sizes.Contains(-1);

    /// <summary>Such as <c>images: Single[?, 3, 224, 224]</c>.</summary>
    public override string ToString()
    {
        IEnumerable<string> sizes = _sizes?.Select(size => size < 0 ? "?" : $"{size}") ?? ["..."];
        return $"{Name}: {ElementType.Name}[{string.Join(", ", sizes)}]";
    }

    /// <summary><see cref="Tensor{T}"/> has no rank 0, so a scalar is a tensor of one element.</summary>
    internal ITensor Allocate(ReadOnlySpan<long> sizes) =>
        Element.Allocate(sizes.IsEmpty ? [1] : Array.ConvertAll(sizes.ToArray(), size => (nint)size));

    internal ITensor Allocate() => Allocate(_sizes);

    internal unsafe OvbTensor Describe(IReadOnlyTensor tensor)
    {
        int rank = _sizes is [] && tensor.Lengths is [1] ? 0 : tensor.Rank;
        if (rank > Native.MaxRank)
        {
            throw new OvBridgeException($"Expected {this}, but found a tensor of {rank} dimensions.");
        }
        OvbTensor described = new() { Dtype = (long)Element.Of(tensor).Dtype, Rank = rank };
        for (int dim = 0; dim < rank; dim++)
        {
            described.Sizes[dim] = tensor.Lengths[dim];
            described.Strides[dim] = tensor.Strides[dim];
        }
        return described;
    }

    /// <summary>Gives a flat span this port's shape. One size may vary, and follows from the length.</summary>
    internal unsafe OvbTensor Describe<T>(T* data, int length) where T : unmanaged
    {
        if (_sizes is null || _sizes.AsSpan().Count(-1) > 1)
        {
            throw new OvBridgeException(
                $"Expected at most one varying size to go with a span, but found {this}. Pass tensors.");
        }
        long known = 1;
        foreach (long size in _sizes)
        {
            known *= Math.Abs(size);
        }
        OvbTensor described = new() { Data = data, Dtype = (long)Element.Of(typeof(T)).Dtype, Rank = _sizes.Length };
        long count = 1;
        for (int dim = _sizes.Length - 1; dim >= 0; dim--)
        {
            described.Sizes[dim] = _sizes[dim] < 0 ? length / Math.Max(known, 1) : _sizes[dim];
            described.Strides[dim] = count;
            count *= described.Sizes[dim];
        }
        return count == length
            ? described
            : throw new OvBridgeException(
                $"Expected {(IsStatic ? "" : "a multiple of ")}{known} elements for {this}, but found {length}.");
    }
}

using System.Runtime.CompilerServices;

namespace OvBridge;

/// <summary>Makes copies of an object graph that hold other tensors. It keeps no tensor alive.</summary>
internal sealed class Blueprint
{
    private readonly object?[] _prototypes; // By node. Null for a leaf.
    private readonly Link[] _links;

    public Blueprint(ObjectGraph graph)
    {
        _prototypes = [.. graph.Nodes.Select(node => node.IsLeaf ? null : Copy(node.Value))];
        _links = [.. graph.Edges.Where(edge => edge.To >= 0)
            .Select(edge => new Link(edge.From, edge.Slot.Offset, edge.To))];
        foreach ((int from, int offset, _) in _links)
        {
            Slot.At<object?>(_prototypes[from]!, offset) = null;
        }
    }

    public int NodeCount => _prototypes.Length;

    public static bool CanCopy(object value) => Layout.Of(value.GetType()).CanBeCopied;

    /// <summary>
    /// Takes the leaves at their positions among the nodes, fills in the rest, and returns the roots.
    /// </summary>
    public object?[] Build(object?[] nodes)
    {
        for (int i = 0; i < nodes.Length; i++)
        {
            if (_prototypes[i] is { } prototype)
            {
                nodes[i] = Copy(prototype);
            }
        }

        foreach ((int from, int offset, int to) in _links)
        {
            Slot.At<object?>(nodes[from]!, offset) = nodes[to];
        }

        return (object?[])nodes[0]!;
    }

    [UnsafeAccessor(UnsafeAccessorKind.Method, Name = "MemberwiseClone")]
    private static extern object Copy(object value);

    private sealed record Link(int From, int Offset, int To);
}

using System.Runtime.CompilerServices;

namespace OvBridge;

/// <summary>The arguments of one call: the slots that hold their tensors, and a hash of all the rest.</summary>
internal sealed class Arguments
{
    private const int CountedLevels = 2;
    private const int CountedItems = 8;

    private ObjectGraph? _graph;

    /// <exception cref="ObstacleException">An argument cannot be compared by value.</exception>
    public Arguments(object?[] values)
    {
        Values = values;
        if (Array.TrueForAll(values, value => value is Tensor or null))
        {
            Slots = new Slot[values.Length];
            for (int i = 0; i < values.Length; i++)
            {
                Slots[i] = new Slot(values, Slot.StartOf(values) + (i * nint.Size));
            }

            return;
        }

        Slots = [.. TensorEdges.Select(edge => edge.Slot)];
        Signature = Graph.Signature(leaf => (ulong)RuntimeHelpers.GetHashCode(leaf));
    }

    private Arguments(object?[] values, Slot[] slots) => (Values, Slots) = (values, slots);

    public object?[] Values { get; }

    public Slot[] Slots { get; }

    public ulong Signature { get; }

    public ObjectGraph Graph => _graph ??= Walk(Values, withBookkeeping: false);

    /// <summary>One for each of <see cref="Slots"/>.</summary>
    public IEnumerable<ObjectGraph.Edge> TensorEdges => Graph.Edges.Where(edge => edge.HoldsTensor);

    /// <summary>The size of a call, from the tensors that are quick to find among its arguments.</summary>
    public static long CountElements(object?[] values)
    {
        long count = 0;
        foreach (object? value in values)
        {
            count += CountElements(value, CountedLevels);
        }

        return count;
    }

    /// <summary>Returns a function that makes copies of the arguments as they are now, with empty slots.</summary>
    public Func<Arguments> Copier()
    {
        ObjectGraph whole = Walk(Values, withBookkeeping: true);
        var blueprint = new Blueprint(whole);
        object?[] leaves = [.. whole.Nodes.Select(node => node.IsLeaf ? node.Value : null)];
        // A slot of type object counts as a tensor's only while it holds one, so the copy is told where they are.
        int[] owners = Array.ConvertAll(Slots, slot => whole.PositionOf(slot.Owner));
        int[] offsets = Array.ConvertAll(Slots, slot => slot.Offset);
        return () =>
        {
            object?[] nodes = [.. leaves];
            return new Arguments(
                blueprint.Build(nodes), [.. owners.Zip(offsets, (owner, offset) => new Slot(nodes[owner]!, offset))]);
        };
    }

    // Other collections may run the user's code when they are read.
    private static long CountElements(object? value, int levels)
    {
        if (value is Tensor tensor)
        {
            return tensor.IsInvalid ? 0 : tensor.NumberOfElements;
        }

        long count = 0;
        for (int i = 0; levels > 0 && i < CountedItems; i++)
        {
            switch (value)
            {
                case object?[] array when i < array.Length:
                    count += CountElements(array[i], levels - 1);
                    break;
                case List<Tensor> list when i < list.Count:
                    count += CountElements(list[i], levels - 1);
                    break;
                case ITuple tuple and ValueType when i < tuple.Length:
                    count += CountElements(tuple[i], levels - 1);
                    break;
                default:
                    return count;
            }
        }

        return count;
    }

    private static ObjectGraph Walk(object?[] values, bool withBookkeeping)
    {
        var rules = new ObjectGraph.Rules
        {
            IsVariable = _ => true,
            Enters = Blueprint.CanCopy,
            WithBookkeeping = withBookkeeping,
        };
        var graph = new ObjectGraph(values, rules);
        foreach ((object value, _, bool isLeaf) in graph.Nodes)
        {
            if (isLeaf && !Framework.IsImmutable(value))
            {
                throw new ObstacleException(
                    $"an argument holds a {value.GetType().Name}, which cannot be compared from call to call",
                    "capture it in a lambda, and compile that");
            }
        }

        return graph;
    }
}

using System.Text.Json.Nodes;

namespace OvBridge;

/// <summary>How to make a call's result, and repeat its managed effects, from the outputs of a plan.</summary>
internal sealed class Recipe
{
    private readonly Blueprint _blueprint;
    private readonly Leaf[] _leaves;
    private readonly int[] _rebound; // Slots, whose new tensors follow the result among the roots.
    private readonly int[] _disposed;

    /// <summary>Looks at a call that has just returned, in the dispose scope that its results belong to.</summary>
    /// <exception cref="ObstacleException">The result cannot be made again.</exception>
    public Recipe(
        Inputs inputs, object? result, DisposeScope scope, bool withEffects,
        out Tensor[] outputs, out JsonObject description)
    {
        IEnumerable<int> slots = Enumerable.Range(0, withEffects ? inputs.Slots.Length : 0);
        _rebound = [.. slots.Where(slot => !ReferenceEquals(inputs.Slots[slot].Reference, inputs.Held[slot]))];
        _disposed = [.. slots.Where(inputs.HasDisposed)];

        ObjectGraph arguments = inputs.Arguments.Graph;
        bool IsOld(object value) => !value.GetType().IsValueType
            && (arguments.PositionOf(value) > 0 || inputs.State.Graph.PositionOf(value) > 0);
        var graph = new ObjectGraph(
            [result, .. _rebound.Select(slot => inputs.Slots[slot].Reference)],
            new() { Enters = value => !IsOld(value) && Blueprint.CanCopy(value), WithBookkeeping = true });
        _blueprint = new Blueprint(graph);

        var tensors = new List<Tensor>();
        JsonArray names = [];
        var leaves = new List<Leaf>();
        foreach ((object value, ObjectGraph.Edge? edge, _) in graph.Nodes.Where(node => node.IsLeaf))
        {
            var leaf = new Leaf(graph.PositionOf(value));
            if (value is Tensor { IsInvalid: true })
            {
                // Such as the attention weights that were not asked for.
                leaf = leaf with { HasNoHandle = true };
            }
            else if (value is Tensor tensor)
            {
                bool stored = graph.Edges.Exists(root => root.From == 0 && root.Index > 0 && root.Target == value);
                leaf = TensorLeaf(leaf, tensor, inputs, scope, stored) with { Output = tensors.Count };
                tensors.Add(tensor);
                names.Add((JsonNode)NameOf(graph.PathOf(edge!)));
            }
            else if (value is not string && arguments.PositionOf(value) > 0)
            {
                leaf = leaf with { Argument = arguments.PositionOf(value) };
            }
            else
            {
                leaf = IsOld(value) || Framework.IsImmutable(value)
                    ? leaf with { Constant = value }
                    : throw CannotRebuild(value.GetType().Name);
            }

            leaves.Add(leaf);
        }

        _leaves = [.. leaves];
        outputs = [.. tensors];
        OutputCount = outputs.Length;
        ulong signature = graph.Signature(value =>
            (ulong)HashCode.Combine(arguments.PositionOf(value), inputs.State.Graph.PositionOf(value)));
        int[][] effects = [_rebound, _disposed, Array.ConvertAll(_leaves, leaf => leaf.Slot)];
        string structure = $"{signature:x} {string.Join(' ', effects.Select(list => string.Join(',', list)))}";
        description = new JsonObject { ["names"] = names, ["structure"] = structure };
    }

    public int OutputCount { get; }

    public bool Rebinds => _rebound.Length > 0;

    /// <summary>Takes ownership of the handles.</summary>
    public object? Apply(Inputs inputs, ReadOnlySpan<nint> outputs)
    {
        var nodes = new object?[_blueprint.NodeCount];
        foreach (Leaf leaf in _leaves)
        {
            object? known = leaf.Slot >= 0 ? inputs.Held[leaf.Slot]
                : leaf.Argument >= 0 ? inputs.Arguments.Graph.Nodes[leaf.Argument].Value
                : leaf.Constant;
            Tensor? made = leaf.Output >= 0 ? Tensor.UnsafeCreateTensor(outputs[leaf.Output]) : null;
            if (known is not null)
            {
                made?.Dispose();
            }

            nodes[leaf.Node] = leaf.HasNoHandle ? Tensor.UnsafeCreateTensor(0) : known ?? made;
            if (leaf.Detached)
            {
                ((Tensor)nodes[leaf.Node]!).DetachFromDisposeScope();
            }
        }

        object?[] roots = _blueprint.Build(nodes);
        for (int i = 0; i < _rebound.Length; i++)
        {
            inputs.Slots[_rebound[i]].Reference = roots[i + 1];
        }

        foreach (int slot in _disposed)
        {
            inputs.Held[slot]!.Dispose();
        }

        return roots[0];
    }

    private static Leaf TensorLeaf(Leaf leaf, Tensor tensor, Inputs inputs, DisposeScope scope, bool stored)
    {
        if (inputs.SlotOf(tensor) is >= 0 and int slot)
        {
            return leaf with { Slot = slot, Detached = stored && tensor.Scope() is null };
        }

        if (inputs.State.Graph.PositionOf(tensor) >= 0)
        {
            return leaf with { Constant = tensor };
        }

        return tensor.GetType() == typeof(Tensor)
            ? leaf with { Detached = tensor.Scope() != scope }
            : throw CannotRebuild($"new {tensor.GetType().Name}");
    }

    private static string NameOf(string path) =>
        path == "" || char.IsAsciiDigit(path[0]) ? Layout.Join("output", path) : path;

    private static ObstacleException CannotRebuild(string what) =>
        new($"its result holds a {what}, which a replay cannot make",
            "return tensors, in tuples, collections or plain objects");

    /// <summary>
    /// Where a leaf of the result comes from: an input slot, an object in the arguments, a constant, or else an output.
    /// </summary>
    private sealed record Leaf(
        int Node, int Output = -1, int Slot = -1, int Argument = -1, object? Constant = null, bool Detached = false,
        bool HasNoHandle = false);
}

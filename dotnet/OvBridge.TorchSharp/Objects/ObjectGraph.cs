using System.Collections;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace OvBridge;

/// <summary>All that can be reached from some roots, read through private fields so that any container works.</summary>
internal sealed class ObjectGraph
{
    private const int MaxSlots = 1_000_000;
    private const int MaxBytes = 64 << 20;

    private readonly Dictionary<object, int> _positions = new(ReferenceEqualityComparer.Instance);
    private readonly Dictionary<Layout, Member[]> _followed = [];
    private readonly Rules _rules;
    private long _bytes;

    /// <exception cref="ObstacleException">The objects are too many or too large.</exception>
    public ObjectGraph(object?[] roots, Rules rules)
    {
        _rules = rules;
        Add(roots, null);
        for (int i = 0; i < Nodes.Count; i++)
        {
            if (!Nodes[i].IsLeaf)
            {
                Expand(i);
            }
        }
    }

    /// <summary>The first is the array of roots.</summary>
    public List<Node> Nodes { get; } = [];

    public List<Edge> Edges { get; } = [];

    public List<Datum> Values { get; } = [];

    /// <summary>The fields that the rules left out.</summary>
    public List<FieldInfo> Unfollowed { get; } = [];

    public int PositionOf(object value) => _positions.GetValueOrDefault(value, -1);

    /// <summary>The edges that lead to this one, from the nearest outwards, starting with itself.</summary>
    public IEnumerable<Edge> Ancestry(Edge edge)
    {
        for (Edge? step = edge; step is not null; step = Nodes[step.From].Edge)
        {
            yield return step;
        }
    }

    /// <summary>
    /// Field names, indices and keys, from the root or from the nearest object that <paramref name="isStart"/>.
    /// </summary>
    public string PathOf(Edge edge, Func<object, bool>? isStart = null)
    {
        string path = "";
        foreach (Edge step in Ancestry(edge))
        {
            path = Layout.Join(NameOf(step), path);
            if (isStart?.Invoke(step.Slot.Owner) == true)
            {
                break;
            }
        }

        return path;
    }

    /// <summary>Equal for graphs of equal shapes and values, whatever tensors they hold.</summary>
    public ulong Signature(Func<object, ulong> ofLeaf)
    {
        var hash = default(Hash);
        foreach ((object value, _, bool isLeaf) in Nodes.Where(node => node.Value is not Tensor))
        {
            hash.Add((ulong)value.GetType().TypeHandle.Value);
            if (value is string text)
            {
                hash.Add(MemoryMarshal.AsBytes(text.AsSpan()));
            }
            else if (isLeaf)
            {
                hash.Add(ofLeaf(value));
            }

            for (int dim = 1; dim < (value as Array)?.Rank; dim++)
            {
                hash.Add((ulong)((Array)value).GetLength(dim));
            }
        }

        foreach (Edge edge in Edges.Where(edge => !edge.Member.IsBookkeeping))
        {
            hash.Add(((ulong)edge.From << 32) | (uint)edge.To);
        }

        foreach ((Slot slot, int length, _) in Values.Where(value => !value.Member.IsBookkeeping))
        {
            hash.Add(slot.Bytes(length));
        }

        return hash.Value;
    }

    private int Add(object value, Edge? edge)
    {
        if (_positions.TryAdd(value, Nodes.Count))
        {
            bool opaque = value is Tensor or SafeHandle or DisposeScope || Layout.Of(value.GetType()).IsOpaque;
            Nodes.Add(new(value, edge, opaque || !_rules.Enters(value)));
        }

        return _positions[value];
    }

    private Member[] FollowedMembers(Layout layout)
    {
        if (!_followed.TryGetValue(layout, out Member[]? members))
        {
            Member[] kept = Array.FindAll(layout.Members, member => _rules.WithBookkeeping || !member.IsBookkeeping);
            members = Array.FindAll(kept, member => member.Field is null || _rules.Follows(member.Field));
            Unfollowed.AddRange(kept.Except(members).Select(member => member.Field!));
            _followed[layout] = members;
        }

        return members;
    }

    private void Expand(int node)
    {
        object owner = Nodes[node].Value;
        if (owner is Delegate or CompiledFunction)
        {
            // Their fields are no business of ours, so an array stands for what they refer to.
            owner = owner is CompiledFunction function
                ? [function.Callable.Target]
                : ((Delegate)owner).GetInvocationList().Select(entry => entry.Target).ToArray();
        }

        Layout layout = Layout.Of(owner.GetType());
        if (owner is not Array array)
        {
            foreach (Member member in FollowedMembers(layout))
            {
                Visit(node, new Slot(owner, member.Offset), member, -1);
            }

            return;
        }

        // A list's spare capacity is none of its contents.
        object? holder = Nodes[node].Edge?.Slot.Owner;
        bool isList = holder is not null && Framework.IsList(holder.GetType()) && !_rules.WithBookkeeping;
        int length = isList ? Math.Min(((IList)holder!).Count, array.Length) : array.Length;
        _bytes += (long)length * layout.ElementSize;
        CheckSize();
        if (!layout.HasReferences)
        {
            Values.AddRange(layout.Members.Take(1)
                .Select(member => new Datum(new(array, Slot.StartOf(array)), length * layout.ElementSize, member)));
            return;
        }

        for (int i = 0; i < length; i++)
        {
            int start = Slot.StartOf(array) + (i * layout.ElementSize);
            foreach (Member member in layout.Members)
            {
                Visit(node, new Slot(array, start + member.Offset), member, i);
            }
        }
    }

    private void Visit(int node, Slot slot, Member member, int index)
    {
        CheckSize();
        if (!member.IsReference)
        {
            Values.Add(new(slot, member.Size, member));
            return;
        }

        object? target = Substitution.Original(slot.Reference);
        bool holdsTensor = target is Tensor
            || (target is null && (node == 0 || member.Type.IsAssignableTo(typeof(Tensor))));
        var edge = new Edge(node, slot, member, index, target, holdsTensor);
        edge.To = target is null || (holdsTensor && _rules.IsVariable(slot)) ? -1 : Add(target, edge);
        Edges.Add(edge);
    }

    private void CheckSize()
    {
        if (Edges.Count + Values.Count > MaxSlots || _bytes > MaxBytes)
        {
            throw new ObstacleException(
                $"it uses more than {MaxSlots:N0} fields or {MaxBytes >> 20} MB of arrays, too much to guard",
                "compile the part that works on tensors");
        }
    }

    private string NameOf(Edge edge)
    {
        if (edge.Index < 0 || edge.From == 0 || Nodes[edge.From].Value is not Array)
        {
            return edge.Member.Name;
        }

        if (Nodes[edge.From].Edge!.Slot.Owner is IDictionary)
        {
            // An entry with a string for a key goes by that.
            Member[] entry = Layout.Of(edge.Slot.Owner.GetType()).Members;
            Member key = Array.Find(entry, member => member.Type == typeof(string)) ?? edge.Member;
            if (Slot.At<object?>(edge.Slot.Owner, edge.Slot.Offset - edge.Member.Offset + key.Offset) is string text)
            {
                return text;
            }
        }

        return Layout.Join($"{edge.Index}", edge.Member.Name);
    }

    /// <summary>An object, and the edge by which it was first reached.</summary>
    public sealed record Node(object Value, Edge? Edge, bool IsLeaf);

    /// <summary>A reference. <c>Index</c> is -1 outside arrays.</summary>
    public sealed record Edge(int From, Slot Slot, Member Member, int Index, object? Target, bool HoldsTensor)
    {
        /// <summary>-1 for null and for a variable.</summary>
        public int To { get; set; }
    }

    /// <summary>A primitive, or all the elements of an array that holds no reference.</summary>
    public sealed record Datum(Slot Slot, int Length, Member Member);

    /// <summary>How far a graph reaches.</summary>
    public sealed class Rules
    {
        public Func<object, bool> Enters { get; init; } = _ => true;

        public Func<FieldInfo, bool> Follows { get; init; } = _ => true;

        /// <summary>Whether the tensor in a slot is an input, so that it is no part of the graph.</summary>
        public Func<Slot, bool> IsVariable { get; init; } = _ => false;

        /// <summary>Copying or restoring objects needs all of their fields. Comparing them does not.</summary>
        public bool WithBookkeeping { get; init; }
    }
}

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
    private readonly Rules _rules;
    private long _bytes;

    /// <exception cref="ObstacleException">The objects are too many or too large.</exception>
    public ObjectGraph(object?[] roots, Rules rules)
    {
        _rules = rules;
        Add(roots, -1);
        for (int i = 0; i < Nodes.Count; i++)
        {
            if (!Nodes[i].IsLeaf)
            {
                Expand(i);
            }
        }
    }

    /// <summary>The first is the array of roots. <c>Edge</c> is the edge by which a node was first reached.</summary>
    public List<(object Value, int Edge, bool IsLeaf)> Nodes { get; } = [];

    public List<Edge> Edges { get; } = [];

    public List<(Slot Slot, int Length, Member Member)> Values { get; } = [];

    public int PositionOf(object value) => _positions.GetValueOrDefault(value, -1);

    /// <summary>The edges that lead to this one, from the nearest outwards, starting with itself.</summary>
    public IEnumerable<Edge> Ancestry(Edge edge)
    {
        yield return edge;
        for (int parent = Nodes[edge.From].Edge; parent >= 0; parent = Nodes[Edges[parent].From].Edge)
        {
            yield return Edges[parent];
        }
    }

    /// <summary>Field names, indices and keys, from the root or from the nearest object that <paramref name="isStart"/>.</summary>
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

        foreach (Edge edge in Edges.Where(edge => !IsBookkeeping(edge.Member.Field)))
        {
            hash.Add(((ulong)edge.From << 32) | (uint)edge.To);
        }

        foreach ((Slot slot, int length, _) in Values.Where(value => !IsBookkeeping(value.Member.Field)))
        {
            hash.Add(slot.Bytes(length));
        }

        return hash.Value;
    }

    public static bool IsImmutable(object leaf) => IsComparer(leaf.GetType())
        || leaf is string or MemberInfo or Uri or Version or System.Globalization.CultureInfo or System.Text.Encoding or System.Text.RegularExpressions.Regex;

    /// <summary>Whether an object of the framework is plain data. Streams, tasks and the like are not looked into.</summary>
    private static bool IsData(Type type) =>
        type.IsArray || type.IsValueType || type.IsAssignableTo(typeof(ITuple)) || type.IsAssignableTo(typeof(IStrongBox))
        || type == typeof(System.Text.StringBuilder) || type == typeof(Random) || type.DeclaringType == typeof(Random)
        || type.Name.StartsWith("Lazy", StringComparison.Ordinal) || type.Name == "Closure"
        || (!IsComparer(type) && type.Namespace is { } space
            && (space.StartsWith("System.Collections", StringComparison.Ordinal) || space == "System.Linq"));

    private static bool IsComparer(Type type) => Code.IsFramework(type) && type.Name.Contains("Comparer", StringComparison.Ordinal);

    // A collection's other fields show its contents in full.
    private static bool IsBookkeeping(FieldInfo? field) => field is not null && (TorchInternals.IsBookkeeping(field)
        || (Code.IsFramework(field) && (field.Name == "_version" || (field.DeclaringType!.Name == typeof(Dictionary<,>).Name
            && field.Name is not ("_entries" or "_count" or "_freeCount" or "_comparer")))));

    private int Add(object? value, int edge)
    {
        if (value is null)
        {
            return -1;
        }

        if (_positions.TryAdd(value, Nodes.Count))
        {
            Type type = value.GetType();
            bool opaque = value is Tensor or SafeHandle or DisposeScope
                || (Code.IsFramework(type) && value is not Delegate && !IsData(type));
            Nodes.Add((value, edge, opaque || !_rules.Enters(value)));
        }

        return _positions[value];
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
            foreach (Member member in _rules.MembersOf(layout))
            {
                Visit(node, new Slot(owner, member.Offset), member, -1);
            }

            return;
        }

        // A list's spare capacity is none of its contents.
        object? holder = node == 0 ? null : Edges[Nodes[node].Edge].Slot.Owner;
        bool isList = holder?.GetType().Name == typeof(List<>).Name && Code.IsFramework(holder.GetType()) && !_rules.WithBookkeeping;
        int length = isList ? Math.Min(((IList)holder!).Count, array.Length) : array.Length;
        _bytes += (long)length * layout.ElementSize;
        CheckSize();
        if (!layout.HasReferences)
        {
            Values.AddRange(layout.Members.Take(1).Select(member => (Slot.Element(array, 0, 0), length * layout.ElementSize, member)));
            return;
        }

        for (int i = 0; i < length; i++)
        {
            int start = Slot.Element(array, i, layout.ElementSize).Offset;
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
            Values.Add((slot, member.Size, member));
            return;
        }

        object? target = Substitution.Original(slot.Reference);
        bool holdsTensor = target is Tensor || (target is null && (node == 0 || member.Type.IsAssignableTo(typeof(Tensor))));
        int to = holdsTensor && _rules.IsVariable(slot) ? -1 : Add(target, Edges.Count);
        Edges.Add(new Edge(node, to, slot, member, index, target, holdsTensor));
    }

    private void CheckSize()
    {
        if (Edges.Count + Values.Count > MaxSlots || _bytes > MaxBytes)
        {
            throw new ObstacleException(
                $"it uses more than {MaxSlots:N0} fields or {MaxBytes >> 20} MB of arrays, too much to check on each call",
                "compile the part that works on tensors");
        }
    }

    private string NameOf(Edge edge)
    {
        if (edge.Index < 0 || edge.From == 0 || Nodes[edge.From].Value is not Array)
        {
            return edge.Member.Name;
        }

        if (Edges[Nodes[edge.From].Edge].Slot.Owner is IDictionary)
        {
            // A key is the first reference of its entry, or else a number.
            Member key = Layout.Of(edge.Slot.Owner.GetType()).Members.FirstOrDefault(member => member.Type == typeof(string)) ?? edge.Member;
            if (new Slot(edge.Slot.Owner, edge.Slot.Offset - edge.Member.Offset + key.Offset).Reference is string text)
            {
                return text;
            }
        }

        return Layout.Join($"{edge.Index}", edge.Member.Name);
    }

    /// <summary>A reference. <c>To</c> is -1 for null and for a variable, and <c>Index</c> is -1 outside arrays.</summary>
    public sealed record Edge(int From, int To, Slot Slot, Member Member, int Index, object? Target, bool HoldsTensor);

    /// <summary>How far a graph reaches.</summary>
    public sealed class Rules
    {
        private readonly Dictionary<Layout, Member[]> _members = [];

        public Func<object, bool> Enters { get; init; } = _ => true;

        public Func<FieldInfo, bool> Follows { get; init; } = _ => true;

        /// <summary>Whether the tensor in a slot is an input, so that it is no part of the graph.</summary>
        public Func<Slot, bool> IsVariable { get; init; } = _ => false;

        /// <summary>Copying or restoring objects needs all of their fields. Comparing them does not.</summary>
        public bool WithBookkeeping { get; init; }

        internal Member[] MembersOf(Layout layout) => CollectionsMarshal.GetValueRefOrAddDefault(_members, layout, out _) ??=
            [.. layout.Members.Where(member => member.Field is not { } field || (Follows(field) && (WithBookkeeping || !IsBookkeeping(field))))];
    }
}

using System.Runtime.CompilerServices;

namespace OvBridge;

/// <summary>What the slots of an object graph held, in flat arrays that take a nanosecond or two a slot to check.</summary>
internal sealed class Guard
{
    private const int LongestInWords = 64;

    private readonly (Slot Slot, object? Target)[] _references;
    private readonly (Slot Slot, ulong Mask, ulong Bits)[] _words;
    private readonly (Slot Slot, byte[] Bytes)[] _blocks;

    /// <summary>Leaves out the variables, and what cannot change.</summary>
    public Guard(ObjectGraph graph, Func<ObjectGraph.Edge, bool> isVariable)
    {
        _references = [.. graph.Edges
            .Where(edge => edge.From != 0 && !edge.Member.IsFixed && !isVariable(edge))
            .Select(edge => (edge.Slot, edge.Target))];
        var values = graph.Values.Where(value => !value.Member.IsFixed).ToLookup(value => value.Length > LongestInWords);
        _blocks = [.. values[true].Select(value => (value.Slot, value.Slot.Bytes(value.Length).ToArray()))];

        // Objects are padded to whole words, so neighbouring fields are compared at once.
        var masks = new Dictionary<Slot, ulong>();
        foreach ((Slot slot, int length, _) in values[false])
        {
            for (int offset = slot.Offset; offset < slot.Offset + length; offset++)
            {
                var word = new Slot(slot.Owner, offset & ~7);
                masks[word] = masks.GetValueOrDefault(word) | (0xffUL << (offset % 8 * 8));
            }
        }

        _words = [.. masks.Select(entry => (entry.Key, entry.Value, entry.Key.Word & entry.Value))];
    }

    private Guard(Guard slots)
    {
        _references = [.. slots._references.Select(entry => (entry.Slot, entry.Slot.Reference))];
        _words = [.. slots._words.Select(entry => (entry.Slot, entry.Mask, entry.Slot.Word & entry.Mask))];
        _blocks = [.. slots._blocks.Select(entry => (entry.Slot, entry.Slot.Bytes(entry.Bytes.Length).ToArray()))];
    }

    [MethodImpl(MethodImplOptions.AggressiveOptimization)]
    public bool Holds()
    {
        foreach (ref readonly var entry in _references.AsSpan())
        {
            if (entry.Slot.Reference != entry.Target && Substitution.Original(entry.Slot.Reference) != entry.Target)
            {
                return false;
            }
        }

        foreach (ref readonly var entry in _words.AsSpan())
        {
            if ((entry.Slot.Word & entry.Mask) != entry.Bits)
            {
                return false;
            }
        }

        foreach ((Slot slot, byte[] bytes) in _blocks)
        {
            if (!slot.Bytes(bytes.Length).SequenceEqual(bytes))
            {
                return false;
            }
        }

        return true;
    }

    public IEnumerable<(Slot Slot, object? Before, object? Now)> ChangedReferences() => _references
        .Select(entry => (entry.Slot, Before: entry.Target, Now: Substitution.Original(entry.Slot.Reference)))
        .Where(change => change.Before != change.Now);

    /// <summary>The first byte that differs in each word or block.</summary>
    public IEnumerable<Slot> ChangedValues() => _words
        .Select(entry => (entry.Slot, Difference: (entry.Slot.Word & entry.Mask) ^ entry.Bits))
        .Where(word => word.Difference != 0)
        .Select(word => new Slot(word.Slot.Owner, word.Slot.Offset + ((int)ulong.TrailingZeroCount(word.Difference) / 8)))
        .Concat(_blocks.Where(block => !block.Slot.Bytes(block.Bytes.Length).SequenceEqual(block.Bytes)).Select(block => block.Slot));

    /// <summary>A guard of the same slots as they are now.</summary>
    public Guard Renewed() => new(this);

    /// <summary>Puts back what the slots held.</summary>
    public void Restore()
    {
        foreach ((Slot slot, object? before, _) in ChangedReferences())
        {
            slot.Reference = before;
        }

        foreach ((Slot slot, ulong mask, ulong bits) in _words.Where(entry => (entry.Slot.Word & entry.Mask) != entry.Bits))
        {
            slot.Word = (slot.Word & ~mask) | bits;
        }

        foreach ((Slot slot, byte[] bytes) in _blocks)
        {
            bytes.CopyTo(slot.Bytes(bytes.Length));
        }
    }
}

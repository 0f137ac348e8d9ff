using System.Runtime.CompilerServices;

namespace OvBridge;

/// <summary>
/// What the slots of an object graph held, in flat arrays that take a nanosecond or two a slot to check.
/// </summary>
internal sealed class Guard
{
    private const int LongestInWords = 64;

    private readonly Reference[] _references;
    private readonly Word[] _words;
    private readonly Block[] _blocks;

    /// <summary>Leaves out the variables, and what cannot change.</summary>
    public Guard(ObjectGraph graph, Func<ObjectGraph.Edge, bool> isVariable)
    {
        List<Reference> references = [];
        foreach (ObjectGraph.Edge edge in graph.Edges)
        {
            if (edge.From != 0 && !edge.Member.IsFixed && !isVariable(edge))
            {
                references.Add(new(edge.Slot.Owner, edge.Slot.Offset, edge.Target));
            }
        }

        List<Word> words = [];
        List<Block> blocks = [];
        foreach ((Slot slot, int length, _) in graph.Values.Where(value => !value.Member.IsFixed))
        {
            if (length > LongestInWords)
            {
                blocks.Add(new(slot, slot.Bytes(length).ToArray()));
            }
            else
            {
                AddWords(words, slot, length);
            }
        }

        (_references, _words, _blocks) = (references.ToArray(), words.ToArray(), blocks.ToArray());
    }

    private Guard(Guard slots)
    {
        _references = Array.ConvertAll(slots._references, entry => entry with { Target = entry.Now });
        _words = Array.ConvertAll(slots._words, word => new Word(word.Owner, word.Offset, word.Mask));
        _blocks = Array.ConvertAll(slots._blocks, block => block with { Bytes = block.Now.ToArray() });
    }

    [MethodImpl(MethodImplOptions.AggressiveOptimization)]
    public bool Holds()
    {
        foreach (ref readonly Reference entry in _references.AsSpan())
        {
            if (Slot.At<object?>(entry.Owner, entry.Offset) != entry.Target && entry.Now != entry.Target)
            {
                return false;
            }
        }

        foreach (ref readonly Word word in _words.AsSpan())
        {
            if (word.Difference != 0)
            {
                return false;
            }
        }

        return Array.TrueForAll(_blocks, block => block.Holds);
    }

    /// <summary>The slots that differ. Of a value, that is its first byte that does.</summary>
    public IEnumerable<Change> Changes()
    {
        foreach (Reference entry in _references.Where(entry => entry.Now != entry.Target))
        {
            yield return new(
                new(entry.Owner, entry.Offset), IsRebinding: entry is { Target: Tensor or null, Now: Tensor or null });
        }

        foreach (Word word in _words.Where(word => word.Difference != 0))
        {
            yield return new(
                new(word.Owner, word.Offset + ((int)ulong.TrailingZeroCount(word.Difference) / 8)), IsRebinding: false);
        }

        foreach (Block block in _blocks.Where(block => !block.Holds))
        {
            yield return new(block.Slot, IsRebinding: false);
        }
    }

    /// <summary>A guard of the same slots as they are now.</summary>
    public Guard Renewed() => new(this);

    /// <summary>Puts back what the slots held.</summary>
    public void Restore()
    {
        foreach (Reference entry in _references.Where(entry => entry.Now != entry.Target))
        {
            Slot.At<object?>(entry.Owner, entry.Offset) = entry.Target;
        }

        foreach (Word word in _words.Where(word => word.Difference != 0))
        {
            Slot.At<ulong>(word.Owner, word.Offset) ^= word.Difference;
        }

        foreach (Block block in _blocks.Where(block => !block.Holds))
        {
            block.Bytes.CopyTo(block.Now);
        }
    }

    // Objects are padded to whole words, so neighbouring fields are compared at once.
    private static void AddWords(List<Word> words, Slot slot, int length)
    {
        for (int start = slot.Offset & ~7; start < slot.Offset + length; start += 8)
        {
            (int skipped, int cut) = (Math.Max(slot.Offset - start, 0), Math.Max(start + 8 - slot.Offset - length, 0));
            ulong mask = (ulong.MaxValue << (8 * skipped)) & (ulong.MaxValue >> (8 * cut));
            if (words is [.., var last] && last.Owner == slot.Owner && last.Offset == start)
            {
                words[^1] = new(slot.Owner, start, mask | last.Mask);
            }
            else
            {
                words.Add(new(slot.Owner, start, mask));
            }
        }
    }

    /// <summary>A rebinding puts a tensor, or null, in place of another.</summary>
    public sealed record Change(Slot Slot, bool IsRebinding);

    private readonly record struct Reference(object Owner, int Offset, object? Target)
    {
        public object? Now => Substitution.Original(Slot.At<object?>(Owner, Offset));
    }

    private readonly record struct Word(object Owner, int Offset, ulong Mask)
    {
        private readonly ulong _bits = Slot.At<ulong>(Owner, Offset);

        public ulong Difference => (Slot.At<ulong>(Owner, Offset) ^ _bits) & Mask;
    }

    private sealed record Block(Slot Slot, byte[] Bytes)
    {
        public Span<byte> Now => Slot.Bytes(Bytes.Length);

        public bool Holds => Now.SequenceEqual(Bytes);
    }
}

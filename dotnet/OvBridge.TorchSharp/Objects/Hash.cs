using System.Runtime.InteropServices;

namespace OvBridge;

/// <summary>
/// A 64-bit hash, chained with SplitMix64's finaliser. <see cref="HashCode"/> has too few bits to stand for its input.
/// </summary>
internal struct Hash
{
    public ulong Value { get; private set; }

    public void Add(ulong word)
    {
        ulong hash = (Value ^ word) + 0x9e3779b97f4a7c15;
        hash = (hash ^ (hash >> 30)) * 0xbf58476d1ce4e5b9;
        hash = (hash ^ (hash >> 27)) * 0x94d049bb133111eb;
        Value = hash ^ (hash >> 31);
    }

    public void Add(ReadOnlySpan<byte> bytes)
    {
        Add((ulong)bytes.Length);
        foreach (ulong word in MemoryMarshal.Cast<byte, ulong>(bytes))
        {
            Add(word);
        }

        foreach (byte rest in bytes[(bytes.Length & ~7)..])
        {
            Add(rest);
        }
    }
}

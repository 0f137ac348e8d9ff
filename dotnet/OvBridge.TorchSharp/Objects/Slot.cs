using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace OvBridge;

/// <summary>A place in an object: a field or an array element. Reading one costs no reflection.</summary>
internal readonly struct Slot(object owner, int offset) : IEquatable<Slot>
{
    public object Owner { get; } = owner;

    public int Offset { get; } = offset;

    public ref object? Reference => ref Unsafe.As<byte, object?>(ref Start);

    public ref ulong Word => ref Unsafe.As<byte, ulong>(ref Start);

    private ref byte Start => ref Unsafe.Add(ref Unsafe.As<StrongBox<byte>>(Owner).Value, Offset);

    public static Slot Element(Array array, int index, int size) => new(
        array,
        (int)Unsafe.ByteOffset(ref new Slot(array, 0).Start, ref MemoryMarshal.GetArrayDataReference(array)) + (index * size));

    public Span<byte> Bytes(int length) => MemoryMarshal.CreateSpan(ref Start, length);

    public bool Equals(Slot other) => ReferenceEquals(Owner, other.Owner) && Offset == other.Offset;

    public override bool Equals(object? obj) => obj is Slot other && Equals(other);

    public override int GetHashCode() => HashCode.Combine(RuntimeHelpers.GetHashCode(Owner), Offset);
}

using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace OvBridge;

/// <summary>A place in an object: a field or an array element. Reading one costs no reflection.</summary>
/// <remarks>
/// The small types of this library are classes, not structs or tuples. The framework's collections and LINQ come
/// compiled for classes, and compiling them anew for each struct took longer than a model's first calls.
/// </remarks>
internal sealed record Slot(object Owner, int Offset)
{
    public ref object? Reference => ref At<object?>(Owner, Offset);

    public static ref T At<T>(object owner, int offset) =>
        ref Unsafe.As<byte, T>(ref Unsafe.Add(ref Unsafe.As<StrongBox<byte>>(owner).Value, offset));

    public static int StartOf(Array array) =>
        (int)Unsafe.ByteOffset(ref At<byte>(array, 0), ref MemoryMarshal.GetArrayDataReference(array));

    public Span<byte> Bytes(int length) => MemoryMarshal.CreateSpan(ref At<byte>(Owner, Offset), length);

    public bool Equals(Slot? other) => ReferenceEquals(Owner, other?.Owner) && Offset == other.Offset;

    public override int GetHashCode() => RuntimeHelpers.GetHashCode(Owner) + Offset;
}

using System.Buffers;
using System.Numerics.Tensors;
using System.Runtime.CompilerServices;

namespace OvBridge;

/// <summary>A .NET type that tensors can hold, and the core's number for it.</summary>
internal sealed unsafe record Element(
    OvbDtype Dtype, Type Type, int Size, Func<nint[], ITensor> Allocate, Element.Pinner Pin)
{
    private static readonly Element[] All =
    [
        Row<float>(OvbDtype.Float32), Row<double>(OvbDtype.Float64), Row<Half>(OvbDtype.Float16),
        Row<long>(OvbDtype.Int64), Row<int>(OvbDtype.Int32), Row<short>(OvbDtype.Int16), Row<sbyte>(OvbDtype.Int8),
        Row<ulong>(OvbDtype.Uint64), Row<uint>(OvbDtype.Uint32), Row<ushort>(OvbDtype.Uint16),
        Row<byte>(OvbDtype.Uint8), Row<bool>(OvbDtype.Bool), Row<BFloat16>(OvbDtype.Bfloat16),
    ];

    /// <summary>Pins a tensor, and gives the address of its first element.</summary>
    public delegate MemoryHandle Pinner(IReadOnlyTensor tensor, out void* first);

    public static Element Of(Type type)
    {
        foreach (Element element in All)
        {
            if (element.Type == type)
            {
                return element;
            }
        }
        throw new OvBridgeException(
            $"Expected elements of {string.Join(", ", All.Select(row => row.Type.Name))}, but found {type.Name}.");
    }

    public static Element Of(IReadOnlyTensor tensor) =>
        tensor.GetType() is { IsGenericType: true } type && type.GetGenericTypeDefinition() == typeof(Tensor<>)
            ? Of(type.GenericTypeArguments[0])
            : throw new OvBridgeException($"Expected a Tensor<T>, but found {tensor.GetType().Name}.");

    public static Element Of(OvbDtype dtype) => All.First(element => element.Dtype == dtype);

    private static Element Row<T>(OvbDtype dtype) where T : unmanaged =>
        new(dtype, typeof(T), sizeof(T), lengths => Tensor.CreateFromShapeUninitialized<T>(lengths), PinTensor<T>);

    private static MemoryHandle PinTensor<T>(IReadOnlyTensor tensor, out void* first) where T : unmanaged
    {
        var typed = (Tensor<T>)tensor;
        MemoryHandle pin = typed.GetPinnedHandle();  // Its pointer is to the whole array, even for a slice.
        first = Unsafe.AsPointer(ref typed.AsTensorSpan().GetPinnableReference());
        return pin;
    }
}

namespace OvBridge;

/// <summary>An element of a bfloat16 tensor: the upper half of a <see cref="float"/>.</summary>
/// <param name="Bits">The sign, eight bits of exponent and seven of fraction.</param>
public readonly record struct BFloat16(ushort Bits)
{
    /// <summary>Rounds to the nearest, and ties to even.</summary>
    public static explicit operator BFloat16(float value)
    {
        uint bits = BitConverter.SingleToUInt32Bits(value);
        return new((ushort)((float.IsNaN(value) ? bits | 0x400000 : bits + 0x7fff + ((bits >> 16) & 1)) >> 16));
    }

    /// <summary>The same number, exactly.</summary>
    public static implicit operator float(BFloat16 value) => BitConverter.UInt32BitsToSingle((uint)value.Bits << 16);

    /// <summary>The number, as a <see cref="float"/> prints it.</summary>
    public override string ToString() => $"{(float)this}";
}

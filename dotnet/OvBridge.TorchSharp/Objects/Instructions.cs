using System.Collections.Concurrent;
using System.Reflection;
using System.Reflection.Emit;

namespace OvBridge;

/// <summary>Reads the fields, methods and types that a method's IL mentions.</summary>
internal static class Instructions
{
    private static readonly OpCode[] Codes = Array.ConvertAll(
        typeof(OpCodes).GetFields(BindingFlags.Public | BindingFlags.Static), field => (OpCode)field.GetValue(null)!);

    private static readonly short[] Values = Array.ConvertAll(Codes, code => code.Value);
    private static readonly ConcurrentDictionary<MethodBase, Mention[]?> Known = new();

    /// <summary>Null if the IL cannot be read, as that of a compiled expression cannot.</summary>
    public static Mention[]? Of(MethodBase method) =>
        method.DeclaringType is null ? null : Known.GetOrAdd(method, Read);

    private static Mention[]? Read(MethodBase method)
    {
        try
        {
            return [.. Mentions(method, method.GetMethodBody()?.GetILAsByteArray() ?? [])];
        }
        catch (Exception error)
            when (error is ArgumentException or TypeLoadException or MissingMemberException or IOException)
        {
            return null; // It refers to an assembly that is not there, on a path that may never run.
        }
    }

    private static IEnumerable<Mention> Mentions(MethodBase method, byte[] il)
    {
        Type[] typeArguments = method.DeclaringType!.GetGenericArguments();
        Type[] methodArguments = method.IsGenericMethod ? method.GetGenericArguments() : [];
        for (int at = 0; at < il.Length;)
        {
            OpCode code = Codes[Array.IndexOf(Values, il[at] == 0xfe ? (short)(0xfe00 | il[at + 1]) : il[at])];
            at += code.Size;
            if (code.OperandType is OperandType.InlineField or OperandType.InlineMethod
                or OperandType.InlineType or OperandType.InlineTok)
            {
                yield return new(
                    code, method.Module.ResolveMember(BitConverter.ToInt32(il, at), typeArguments, methodArguments)!);
            }

            at += code.OperandType switch
            {
                OperandType.InlineNone => 0,
                OperandType.ShortInlineBrTarget or OperandType.ShortInlineI or OperandType.ShortInlineVar => 1,
                OperandType.InlineVar => 2,
                OperandType.InlineI8 or OperandType.InlineR => 8,
                OperandType.InlineSwitch => 4 + (4 * BitConverter.ToInt32(il, at)),
                _ => 4,
            };
        }
    }

    public sealed record Mention(OpCode Code, MemberInfo Member);
}

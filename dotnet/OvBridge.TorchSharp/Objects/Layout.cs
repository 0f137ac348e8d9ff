using System.Collections.Concurrent;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;

namespace OvBridge;

/// <summary>
/// A reference or a primitive inside an object. <see cref="Field"/> is the outermost field around it.
/// </summary>
internal sealed record Member(int Offset, int Size, Type Type, FieldInfo? Field, string Name)
{
    public bool IsReference { get; } = !Type.IsValueType && !Type.IsPointer && !Type.IsFunctionPointer;

    /// <summary>It keeps its value for the life of its object.</summary>
    public bool IsFixed { get; } = Field is not null && (Field.IsInitOnly || TorchInternals.IsSetOnce(Field));

    /// <summary>A copy needs it, but a comparison does not.</summary>
    public bool IsBookkeeping { get; } =
        Field is not null && (Framework.IsBookkeeping(Field) || TorchInternals.IsBookkeeping(Field));
}

/// <summary>Where a type keeps its data, with structs flattened. For an array, that of one element.</summary>
internal sealed class Layout
{
    private const BindingFlags Declared =
        BindingFlags.Instance | BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.DeclaredOnly;

    private static readonly ConcurrentDictionary<Type, Layout> Known = new();
    private static readonly MethodInfo SizeOfStruct = typeof(Unsafe).GetMethod(nameof(Unsafe.SizeOf))!;

    private Layout(Type type)
    {
        if (type.GetElementType() is { } element)
        {
            ElementSize = SizeOf(element);
            Members = [.. Flatten(element, 0, null, "")];
        }
        else if (IsPrimitive(type))
        {
            Members = [new(0, SizeOf(type), type, null, "")];
        }
        else
        {
            Members = [.. type.BaseType is { } parent ? Of(parent).Members : [], .. OwnMembers(type)];
        }

        Array.Sort(Members, (a, b) => a.Offset - b.Offset);
        HasReferences = Members.Any(member => member.IsReference);
        IsOpaque = Framework.IsOpaque(type);
        MethodInfo? finalizer = type.GetMethod("Finalize", BindingFlags.Instance | BindingFlags.NonPublic, []);
        CanBeCopied = !type.IsAssignableTo(typeof(Delegate))
            && finalizer?.DeclaringType == typeof(object)
            && !Members.Any(member => member.Type == typeof(nint) || member.Type.IsPointer);
    }

    /// <summary>In the order of their offsets.</summary>
    public Member[] Members { get; }

    public int ElementSize { get; }

    public bool HasReferences { get; }

    public bool IsOpaque { get; }

    /// <summary>A copy of its fields is as good as the object, because it owns no resource.</summary>
    public bool CanBeCopied { get; }

    public static Layout Of(Type type) => Known.GetOrAdd(type, static type => new Layout(type));

    public static string Join(string path, string name) => path == "" || name == "" ? path + name : $"{path}.{name}";

    private static bool IsPrimitive(Type type) => type.IsPrimitive || type.IsEnum;

    private static int SizeOf(Type type) => type.IsValueType
        ? (int)SizeOfStruct.MakeGenericMethod(type).Invoke(null, null)!
        : nint.Size;

    private static IEnumerable<Member> Flatten(Type type, int offset, FieldInfo? field, string name) =>
        type.IsValueType && !IsPrimitive(type)
            ? Of(type).Members.Select(inner =>
                new Member(offset + inner.Offset, inner.Size, inner.Type, field, Join(name, inner.Name)))
            : [new(offset, SizeOf(type), type, field, name)];

    private static List<Member> OwnMembers(Type type)
    {
        List<Member> members = [];
        FieldInfo[] fields = type.GetFields(Declared);
        int[] offsets = OffsetsOf(type, fields);
        // Inline arrays and fixed buffers declare only their first element.
        bool repeats = type.IsDefined(typeof(InlineArrayAttribute)) || type.IsDefined(typeof(UnsafeValueTypeAttribute));
        for (int i = 0; i < fields.Length; i++)
        {
            int size = SizeOf(fields[i].FieldType);
            for (int n = 0; n < (repeats ? SizeOf(type) / size : 1); n++)
            {
                members.AddRange(
                    Flatten(fields[i].FieldType, offsets[i] + (n * size), fields[i], SourceName(fields[i])));
            }
        }

        return members;
    }

    // Only the JIT knows offsets: this asks it for the address of each field of an imaginary object.
    private static unsafe int[] OffsetsOf(Type type, FieldInfo[] fields)
    {
        var offsets = new int[fields.Length];
        if (fields.Length == 0)
        {
            return offsets;
        }

        var method = new DynamicMethod(
            "Offsets", null, [typeof(nint), typeof(int[])], typeof(Layout).Module, skipVisibility: true);
        ILGenerator il = method.GetILGenerator();
        for (int i = 0; i < fields.Length; i++)
        {
            il.Emit(OpCodes.Ldarg_1);
            il.Emit(OpCodes.Ldc_I4, i);
            il.Emit(OpCodes.Ldarg_0);
            il.Emit(OpCodes.Ldflda, fields[i]);
            il.Emit(OpCodes.Ldarg_0);
            il.Emit(OpCodes.Sub);
            il.Emit(OpCodes.Conv_I4);
            il.Emit(OpCodes.Ldc_I4, type.IsValueType ? 0 : nint.Size); // An object starts with its type.
            il.Emit(OpCodes.Sub);
            il.Emit(OpCodes.Stelem_I4);
        }

        il.Emit(OpCodes.Ret);
        long anywhere = 0;
        method.CreateDelegate<Action<nint, int[]>>()((nint)(&anywhere), offsets);
        return offsets;
    }

    // The name that the user knows a field by. A tuple's items are numbered, and a library's own fields have none.
    private static string SourceName(FieldInfo field)
    {
        string name = field.Name;
        if (field.DeclaringType!.IsAssignableTo(typeof(ITuple)) && char.IsAsciiDigit(name[^1]))
        {
            return $"{name[^1] - '1'}";
        }

        if (Framework.Declares(field) || (TorchInternals.Declares(field) && name[0] == '_')
            || name.Contains("<>", StringComparison.Ordinal))
        {
            return "";
        }

        return name[0] == '<' ? name[1..name.IndexOf('>', StringComparison.Ordinal)] : name;
    }
}

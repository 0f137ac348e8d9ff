using System.Globalization;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Text;
using System.Text.RegularExpressions;

namespace OvBridge;

/// <summary>All that this library knows about the types of .NET itself.</summary>
internal static class Framework
{
    private static readonly ConditionalWeakTable<Assembly, object> Assemblies = [];

    public static bool Declares(MemberInfo member) => (bool)Assemblies.GetValue(
        member.Module.Assembly,
        static assembly => assembly.GetCustomAttribute<AssemblyProductAttribute>()?.Product is "Microsoft® .NET"
            || assembly.GetName().Name!.StartsWith("System.", StringComparison.Ordinal));

    /// <summary>Not plain data, so not looked into: a stream, a task and the like.</summary>
    public static bool IsOpaque(Type type) => Declares(type) && !IsContainer(type)
        && type != typeof(StringBuilder) && type != typeof(Random) && type.DeclaringType != typeof(Random);

    public static bool IsImmutable(object value) =>
        value is string or MemberInfo or Uri or Version or CultureInfo or Encoding or Regex
        || IsComparer(value.GetType());

    /// <summary><c>Lock</c> goes by its name, since it is newer than the framework that this library targets.</summary>
    public static bool IsLock(object value) =>
        value is SemaphoreSlim || value.GetType().FullName is "System.Object" or "System.Threading.Lock";

    public static bool IsList(Type type) => type.Name == typeof(List<>).Name && Declares(type);

    /// <summary>A field of a collection whose other fields show its contents in full.</summary>
    public static bool IsBookkeeping(FieldInfo field) =>
        Declares(field) && (field.DeclaringType!.Name == typeof(Dictionary<,>).Name
            ? field.Name is not ("_entries" or "_count" or "_freeCount" or "_comparer")
            : field.Name == "_version");

    private static bool IsContainer(Type type) => type.IsArray || type.IsValueType
        || type.IsAssignableTo(typeof(Delegate)) || type.IsAssignableTo(typeof(ITuple))
        || type.IsAssignableTo(typeof(IStrongBox)) || type.Name is "Lazy`1" or "LazyHelper" or "Closure"
        || type.Namespace == "System.Linq"
        || (type.Namespace?.StartsWith("System.Collections", StringComparison.Ordinal) == true && !IsComparer(type));

    private static bool IsComparer(Type type) =>
        Declares(type) && type.Name.Contains("Comparer", StringComparison.Ordinal);
}

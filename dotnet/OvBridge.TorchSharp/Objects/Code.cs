using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;

namespace OvBridge;

/// <summary>
/// What the user's code behind a call may do, going by its IL and by the types of the objects that it can reach.
/// </summary>
/// <remarks>
/// A closure holds every variable that any lambda of its scope captures, and a module may hold loggers and counters
/// that its forward never touches. Guarding those would make each call look new. A trace, for its part, cannot see a
/// static field or a fresh <see cref="Random"/>.
/// </remarks>
internal sealed class Code
{
    private const int MaxMethods = 20_000;
    private const BindingFlags Declared =
        BindingFlags.Instance | BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.DeclaredOnly;

    private readonly HashSet<MethodBase> _methods = [];
    private readonly Queue<MethodBase> _unread = [];
    private readonly HashSet<Type> _types = [];
    private readonly HashSet<FieldInfo> _fields = [];
    private readonly Dictionary<string, List<MethodBase>> _uncalledOverrides = [];

    // The virtual methods that are called, by name. TorchSharp and the framework, whose IL is not read, call these.
    private readonly HashSet<string> _called =
    [
        "forward", "call", "backward",
        "GetEnumerator", "MoveNext", "get_Current", "get_Item", "get_Count", "Compare", "CompareTo",
    ];

    private bool _readable = true;

    public HashSet<FieldInfo> StaticFields { get; } = [];

    /// <summary>The types that it casts to or tests for.</summary>
    public HashSet<Type> TestedTypes { get; } = [];

    /// <summary>Something that no trace would show and no replay could repeat.</summary>
    public Obstacle? Hazard { get; private set; }

    public bool Uses(FieldInfo field) => !_readable || !IsUsers(field) || _fields.Contains(Definition(field));

    /// <summary>Takes in the code that can run on an object.</summary>
    public void Meet(object value)
    {
        foreach (Delegate entry in (value as Delegate)?.GetInvocationList() ?? [])
        {
            Call(entry.Method, entry.Method);
        }

        Meet(value.GetType());
    }

    /// <summary>Takes in the code that can run on any object of a type.</summary>
    public void Meet(Type type)
    {
        AddType(type);
        while (_unread.TryDequeue(out MethodBase? method))
        {
            Read(method);
        }
    }

    public static bool IsUsers(MemberInfo member) =>
        !Framework.Declares(member) && !TorchInternals.Declares(member) && member.Module != typeof(Code).Module
            && member.Module != typeof(Options).Module;

    // The same for every instantiation of a generic type.
    private static FieldInfo Definition(FieldInfo field) => field.Module.ResolveField(field.MetadataToken)!;

    private static string ShortName(MethodBase method) => method.Name[(method.Name.LastIndexOf('.') + 1)..];

    private static bool IsReflection(MethodBase callee) => (callee.DeclaringType?.Namespace, callee.Name)
        is ("Microsoft.CSharp.RuntimeBinder", _) or ("System.Reflection", "GetValue" or "SetValue" or "Invoke");

    private void AddType(Type? type)
    {
        for (; type is not null && IsUsers(type) && _types.Add(type); type = type.BaseType)
        {
            foreach (MethodInfo method in type.GetMethods(Declared).Where(method => method.IsVirtual))
            {
                if (_called.Contains(ShortName(method)))
                {
                    AddMethod(method);
                }
                else if (!_uncalledOverrides.TryAdd(ShortName(method), [method]))
                {
                    _uncalledOverrides[ShortName(method)].Add(method);
                }
            }
        }
    }

    private void AddMethod(MethodBase method)
    {
        if (_methods.Count >= MaxMethods || method.DeclaringType is null)
        {
            _readable = false;
        }
        else if (IsUsers(method) && _methods.Add(method))
        {
            _unread.Enqueue(method);
        }
    }

    private void Call(MethodBase caller, MethodBase callee)
    {
        AddMethod(callee);
        _readable &= !IsReflection(callee);
        if (Hazard is null && Hazards.Of(callee) is { } hazard)
        {
            Hazard = hazard with { Cause = $"{caller.DeclaringType?.Name}.{caller.Name} {hazard.Cause}" };
        }

        if (callee.IsConstructor)
        {
            AddType(callee.DeclaringType);
        }
        else if (callee.IsVirtual && _called.Add(ShortName(callee))
            && _uncalledOverrides.Remove(ShortName(callee), out var overrides))
        {
            overrides.ForEach(AddMethod);
        }
    }

    private void Read(MethodBase method)
    {
        AddType(method.GetCustomAttribute<StateMachineAttribute>()?.StateMachineType);
        var instructions = Instructions.Of(method);
        _readable &= instructions is not null;
        foreach ((OpCode code, MemberInfo member) in instructions ?? [])
        {
            switch (member)
            {
                case MethodBase callee:
                    Call(method, callee);
                    if (callee.IsGenericMethod && callee.Name is "OfType" or "Cast")
                    {
                        TestedTypes.UnionWith(callee.GetGenericArguments());
                    }

                    break;
                case FieldInfo field when IsUsers(field):
                    _fields.Add(Definition(field));
                    // The compiler's own static fields cache delegates and constants.
                    if (field.IsStatic && field.DeclaringType is { ContainsGenericParameters: false } owner
                        && owner.Name[0] != '<')
                    {
                        StaticFields.Add(field);
                    }

                    break;
                case Type type when code == OpCodes.Constrained:
                    AddType(type);
                    break;
                case Type type when code == OpCodes.Isinst || code == OpCodes.Castclass || code == OpCodes.Unbox_Any
                    || code == OpCodes.Ldtoken:
                    TestedTypes.Add(type);
                    break;
            }
        }
    }
}

using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;

namespace OvBridge;

/// <summary>What the user's code behind a call may do, going by its IL and by the types of the objects that it can reach.</summary>
/// <remarks>
/// A closure holds every variable that any lambda of its scope captures, and a module may hold loggers and counters that
/// its forward never touches. Guarding those would make each call look new. A trace, for its part, cannot see a static
/// field or a fresh <see cref="Random"/>.
/// </remarks>
internal sealed class Code
{
    private const int MaxMethods = 20_000;
    private const BindingFlags Declared =
        BindingFlags.Instance | BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.DeclaredOnly;

    private static readonly ConditionalWeakTable<Assembly, object> Frameworks = [];

    private readonly HashSet<MethodBase> _methods = [];
    private readonly Queue<MethodBase> _unread = [];
    private readonly HashSet<Type> _types = [];
    private readonly HashSet<FieldInfo> _fields = [];
    private readonly Dictionary<string, List<MethodBase>> _uncalledOverrides = [];

    // The virtual methods that are called, by name. TorchSharp and the framework, whose IL is not read, call these.
    private readonly HashSet<string> _called =
        ["forward", "call", "backward", "GetEnumerator", "MoveNext", "get_Current", "get_Item", "get_Count", "Compare", "CompareTo"];

    private bool _readable = true;

    public HashSet<FieldInfo> StaticFields { get; } = [];

    /// <summary>The types that it casts to or tests for.</summary>
    public HashSet<Type> TestedTypes { get; } = [];

    /// <summary>Something that no trace would show and no replay could repeat.</summary>
    public Obstacle? Hazard { get; private set; }

    public static bool IsFramework(MemberInfo member) => (bool)Frameworks.GetValue(
        member.Module.Assembly,
        static assembly => assembly.GetCustomAttribute<AssemblyProductAttribute>()?.Product is "Microsoft® .NET"
            || assembly.GetName().Name!.StartsWith("System.", StringComparison.Ordinal));

    public bool Uses(FieldInfo field) => !_readable || !IsUsers(field) || _fields.Contains(Definition(field));

    /// <summary>Takes in the code that can run on an object.</summary>
    public void Meet(object value)
    {
        foreach (Delegate entry in (value as Delegate)?.GetInvocationList() ?? [])
        {
            Call(entry.Method, entry.Method);
        }

        AddType(value.GetType());
        while (_unread.TryDequeue(out MethodBase? method))
        {
            Read(method);
        }
    }

    public static bool IsUsers(MemberInfo member) =>
        !IsFramework(member) && !TorchInternals.Declares(member) && member.Module != typeof(Code).Module && member.Module != typeof(Options).Module;

    // The same for every instantiation of a generic type.
    private static FieldInfo Definition(FieldInfo field) => field.Module.ResolveField(field.MetadataToken)!;

    private static string ShortName(MethodBase method) => method.Name[(method.Name.LastIndexOf('.') + 1)..];

    private static (string Cause, string Remedy)? HazardOf(MethodBase callee) => (callee.DeclaringType?.FullName?.Split('`')[0], callee.Name) switch
    {
        ("System.Random", ".ctor" or "get_Shared") when callee.GetParameters().Length == 0 => ("uses System.Random", "draw from torch's generator"),
        ("System.Security.Cryptography.RandomNumberGenerator", _) or ("System.Guid", "NewGuid") => ("draws random bytes", "draw from torch's generator"),
        ("System.DateTime" or "System.DateTimeOffset", "get_Now" or "get_UtcNow" or "get_Today")
            or ("System.Environment", "get_TickCount" or "get_TickCount64") => ("reads the clock", "pass the time as a tensor"),
        ("System.Threading.Tasks.Parallel" or "System.Linq.ParallelEnumerable", _)
            or ("System.Threading.Tasks.Task" or "System.Threading.Tasks.TaskFactory" or "System.Threading.Thread", "Run" or "Start" or "StartNew")
            or ("System.Threading.ThreadPool", "QueueUserWorkItem" or "UnsafeQueueUserWorkItem") =>
            ("starts work on other threads, which a trace cannot see", "do it on the calling thread"),
        (_, "manual_seed" or "set_rng_state" or "set_state") when TorchInternals.Declares(callee) => ("seeds a generator", "seed it before the call"),
        (_, "storage") when TorchInternals.Declares(callee) => ("reaches into a tensor's storage", "use tensor operations instead"),
        _ => null,
    };

    private static bool IsReflection(MethodBase callee) => callee.DeclaringType?.Namespace is "Microsoft.CSharp.RuntimeBinder"
        || (callee.DeclaringType?.Namespace is "System.Reflection" && callee.Name is "GetValue" or "SetValue" or "Invoke");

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
        if (Hazard is null && HazardOf(callee) is var (cause, remedy))
        {
            Hazard = new($"{caller.DeclaringType?.Name}.{caller.Name} {cause}", remedy);
        }

        if (callee.IsConstructor)
        {
            AddType(callee.DeclaringType);
        }
        else if (callee.IsVirtual && _called.Add(ShortName(callee)) && _uncalledOverrides.Remove(ShortName(callee), out var overrides))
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
                    if (field.IsStatic && field.DeclaringType is { ContainsGenericParameters: false } owner && owner.Name[0] != '<')
                    {
                        StaticFields.Add(field);
                    }

                    break;
                case Type type when code == OpCodes.Isinst || code == OpCodes.Castclass || code == OpCodes.Unbox_Any || code == OpCodes.Ldtoken:
                    TestedTypes.Add(type);
                    break;
            }
        }
    }
}

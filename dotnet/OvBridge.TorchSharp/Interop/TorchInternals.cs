using System.Collections;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using TorchSharp.Modules;

namespace OvBridge;

/// <summary>All that this library knows about TorchSharp's non-public members.</summary>
internal static class TorchInternals
{
    private const BindingFlags Hidden = BindingFlags.Instance | BindingFlags.NonPublic;
    private static readonly string[] HookFields = ["module_pre_hooks", "module_post_hooks", "pre_hooks", "post_hooks"];
    private static readonly ConditionalWeakTable<Type, Member[]> HookMembers = [];
    private static readonly FieldInfo ModuleHandle = typeof(Module).GetField("handle", Hidden)!;

    public static bool Declares(MemberInfo member) => member.Module.Assembly == typeof(torch).Assembly;

    /// <summary>A field that has no bearing on a call, or that repeats another.</summary>
    public static bool IsBookkeeping(FieldInfo field) => field.DeclaringType == typeof(Module)
        ? field.Name is "handle" or "boxedModule" or "_forwardNative" or "_areComponentsRegistered" or "name"
        : IsOrderedDict(field) && field.Name == "_dict";

    /// <summary>A field that is set once, though it is not readonly.</summary>
    public static bool IsSetOnce(FieldInfo field) =>
        IsRegistry(field) || IsOrderedDict(field) || (Declares(field) && HookFields.Contains(field.Name));

    /// <summary>A field that lists a module's components by name.</summary>
    public static bool IsRegistry(FieldInfo field) =>
        field.DeclaringType == typeof(Module) && field.Name.StartsWith("_internal_", StringComparison.Ordinal);

    /// <summary>
    /// It has state that only libtorch sees, or it reaches a tensor through an address taken earlier.
    /// </summary>
    public static bool HidesState(object value) => value is torch.Storage
        || (Declares(value.GetType()) && value.GetType().Name == typeof(TorchSharp.Utils.TensorAccessor<>).Name);

    public static bool HasHooks(this Module module) =>
        Array.Exists(HookSlots(module), slot => Substitution.Original(slot.Reference) is ICollection { Count: > 0 });

    /// <summary>
    /// The fields that hold a module's hooks, if it has any. The first two run before and after <c>call</c>.
    /// </summary>
    public static Slot[] HookSlots(this Module module) =>
        Array.ConvertAll(HookMembers.GetValue(module.GetType(), FindHookMembers), member =>
            new Slot(module, member.Offset));

    public static bool KeepsModeInLibtorch(this Module module) =>
        module.GetType().GetMethod("get_training", [])!.DeclaringType == typeof(Module);

    public static nint NativeModule(this Module module) =>
        ((SafeHandle)ModuleHandle.GetValue(module)!).DangerousGetHandle();

    public static nint[] Handles(this Tensor[] tensors) => Array.ConvertAll(tensors, tensor => tensor.Handle);

    public static bool IsDisposed(this Module module) =>
        ModuleHandle.GetValue(module) is not SafeHandle { IsInvalid: false, IsClosed: false };

    [UnsafeAccessor(UnsafeAccessorKind.Method, Name = "RegisterComponents")]
    public static extern void RegisterItsComponents(this Module module);

    /// <summary>Zero once the tensor is disposed.</summary>
    [UnsafeAccessor(UnsafeAccessorKind.Field, Name = "handle")]
    public static extern ref nint RawHandle(this Tensor tensor);

    [UnsafeAccessor(UnsafeAccessorKind.Method, Name = "get_OwningDisposeScope")]
    public static extern DisposeScope? Scope(this Tensor tensor);

    [UnsafeAccessor(UnsafeAccessorKind.Method, Name = "get_OuterScope")]
    public static extern DisposeScope? Outer(this DisposeScope scope);

    public static DisposeScope? CurrentScope()
    {
        using DisposeScope probe = torch.NewDisposeScope();
        return probe.Outer();
    }

    /// <summary>What a scope disposes. Its public methods take only tensors.</summary>
    [UnsafeAccessor(UnsafeAccessorKind.Method, Name = "get_Disposables")]
    public static extern HashSet<IDisposable> Members(this DisposeScope scope);

    /// <summary>Takes a scope off its thread's stack undisposed, and puts it inside another.</summary>
    public static void LeaveThread(this DisposeScope scope, DisposeScope? outer)
    {
        RemoveDisposeScope(ManagerOf(scope), scope);
        SetOuter(scope, outer);
    }

    public static Tensor Weight(this OptimizerState state) => ParameterOf(state);

    /// <summary>Undoes <c>Dispose</c>, given a new handle to the same tensor.</summary>
    public static void Revive(this Tensor tensor, nint handle)
    {
        Tensor counted = Tensor.UnsafeCreateTensor(handle).DetachFromDisposeScope();
        (tensor.RawHandle(), counted.RawHandle()) = (handle, 0);
        GC.ReRegisterForFinalize(tensor);
    }

    [UnsafeAccessor(UnsafeAccessorKind.Field, Name = "_parameter")]
    private static extern ref Parameter ParameterOf(OptimizerState state);

    [UnsafeAccessor(UnsafeAccessorKind.Field, Name = "_disposeScopeManager")]
    private static extern ref DisposeScopeManager ManagerOf(DisposeScope scope);

    [UnsafeAccessor(UnsafeAccessorKind.Method)]
    private static extern void RemoveDisposeScope(DisposeScopeManager manager, DisposeScope scope);

    [UnsafeAccessor(UnsafeAccessorKind.Method, Name = "set_OuterScope")]
    private static extern void SetOuter(DisposeScope scope, DisposeScope? outer);

    private static Member[] FindHookMembers(Type type) =>
        [.. HookFields.SelectMany(name =>
            Layout.Of(type).Members.Where(member => member.Field!.Name == name && Declares(member.Field)))];

    private static bool IsOrderedDict(FieldInfo field) =>
        field.DeclaringType is { IsGenericType: true } type
            && type.GetGenericTypeDefinition() == typeof(TorchSharp.Utils.OrderedDict<,>);
}

using System.Reflection;
using System.Text.Json.Nodes;

namespace OvBridge;

/// <summary>All that a callable's code can reach besides its arguments, as it was at one time.</summary>
internal sealed class Snapshot
{
    private static ulong s_count;

    private readonly (FieldInfo Field, object? Value)[] _statics;
    private readonly Tensor[] _tensors;
    private readonly (Module Module, bool Training)[] _modes; // Those that the tap cannot read.
    private readonly Guard _guard;

    /// <param name="callable">The module or the delegate.</param>
    /// <param name="path">Its path in the model.</param>
    /// <param name="variables">Slots whose tensors are inputs, because they keep changing.</param>
    /// <param name="restorable">Whether <see cref="Restore()"/> has to be exact.</param>
    /// <exception cref="ObstacleException">The state is too large.</exception>
    public unsafe Snapshot(Callable callable, string path, IReadOnlySet<Slot> variables, bool restorable = false)
    {
        // Each object brings code, and code brings fields, so this goes on until no more turn up.
        int revision;
        do
        {
            revision = Code.Revision;
            _statics = [.. Code.StaticFields.Select(field => (field, Read(field)))];
            Graph = new ObjectGraph(
                [callable.Target, callable.Entry, .. _statics.Select(entry => entry.Value)],
                new() { Enters = Enter, Follows = Code.Uses, IsVariable = variables.Contains, WithBookkeeping = restorable });
        }
        while (revision != Code.Revision);

        _statics = [.. _statics.Where(entry => !entry.Field.IsInitOnly)];
        bool IsVariable(ObjectGraph.Edge edge) => edge.HoldsTensor && variables.Contains(edge.Slot);
        Variables = [.. Graph.Edges.Where(IsVariable).Select(edge => edge.Slot)];
        _guard = new Guard(Graph, IsVariable);
        _tensors = [.. Graph.Nodes.Select(node => node.Value).OfType<Tensor>().Where(tensor => !tensor.IsInvalid)];

        Paths = new ModulePaths(Graph, callable.Target, path);
        var modules = Paths.Modules.Where(module => !module.IsDisposed()).Select(module => (Module: module, Native: module.NativeModule())).ToList();
        _modes = [.. modules.Where(entry => entry.Native == 0).Select(entry => (entry.Module, entry.Module.training))];
        Trains = Paths.Outermost.Any(module => !module.IsDisposed() && module.training) && _tensors.Any(tensor => tensor.requires_grad);
        Obstacle = Paths.Modules.FirstOrDefault(module => module.HasHooks()) is { } hooked
            ? new("it has a hook, which must run on every call", "remove the hook", Paths[hooked], "hook")
            : Code.Hazard ?? FindUnguarded();

        var owners = Paths.Owners();
        JsonArray places = [.. _tensors.Select(tensor => owners.GetValueOrDefault(tensor, (Path: "", Class: ""))).Select(owner => new JsonArray(owner.Path, owner.Class))];
        nint[] nativeModules = [.. modules.Select(entry => entry.Native).Where(native => native != 0)];
        fixed (nint* tensors = Array.ConvertAll(_tensors, tensor => tensor.Handle), handles = nativeModules)
        {
            Tap.ovb_tap_state_create(
                (void**)tensors, _tensors.Length, places.ToJsonString(), (void**)handles, nativeModules.Length, out TapStateHandle native).ThrowIfSet();
            Native = native;
        }
    }

    public ulong Id { get; } = Interlocked.Increment(ref s_count);

    public Code Code { get; } = new();

    public ObjectGraph Graph { get; }

    public ModulePaths Paths { get; }

    public Slot[] Variables { get; }

    /// <summary>The tensors' layouts and the modules' modes, which the tap checks as part of a replay.</summary>
    public TapStateHandle Native { get; }

    /// <summary>It is in training mode, and has weights to train.</summary>
    public bool Trains { get; }

    public Obstacle? Obstacle { get; }

    /// <summary>It can never hold again.</summary>
    public bool IsDead => Array.Exists(_tensors, tensor => tensor.IsInvalid);

    /// <summary>Whether the managed side is as it was.</summary>
    public bool Holds() => _guard.Holds() && !IsDead && ChangedStatic() is null && ChangedMode() is null
        && Array.TrueForAll(Variables, slot => slot.Reference is Tensor or null);

    /// <summary>The slots that hold another tensor now.</summary>
    public IEnumerable<Slot> ReboundSlots() => _guard.ChangedReferences().Where(IsRebinding).Select(change => change.Slot);

    /// <summary>Names something other than a tensor that has changed.</summary>
    public Obstacle? HostChange()
    {
        const string Remedy = "keep such state in a tensor, and update it in place";
        IEnumerable<Slot> slots = _guard.ChangedValues()
            .Concat(_guard.ChangedReferences().Where(change => !IsRebinding(change)).Select(change => change.Slot));
        foreach (Slot slot in slots)
        {
            (Module? holder, string name) = Locate(slot);
            return new($"its code changes {(name == "" ? "its own state" : name)} on every call", Remedy, holder is null ? null : Paths[holder]);
        }

        return ChangedStatic() is { } field ? new($"its code changes {field.DeclaringType!.Name}.{field.Name} on every call", Remedy) : null;
    }

    public string NameOf(Slot slot)
    {
        (Module? holder, string name) = Locate(slot);
        return Layout.Join(holder is null ? "" : Paths[holder], name);
    }

    /// <summary>Puts the managed side back as it was, and returns an action that takes that back.</summary>
    public unsafe Action Restore()
    {
        Guard now = _guard.Renewed();
        (FieldInfo, object?)[] statics = [.. _statics.Select(entry => (entry.Field, Read(entry.Field)))];
        int[] disposed = [.. Enumerable.Range(0, _tensors.Length).Where(i => _tensors[i].IsInvalid)];
        Restore(_guard, _statics);
        foreach (int i in disposed)
        {
            void* handle;
            Tap.ovb_tap_state_tensor(Native, i, &handle).ThrowIfSet();
            _tensors[i].Revive((nint)handle);
        }

        return () =>
        {
            Restore(now, statics);
            Array.ForEach(disposed, i => _tensors[i].Dispose());
        };
    }

    private static void Restore(Guard guard, (FieldInfo Field, object? Value)[] statics)
    {
        guard.Restore();
        foreach ((FieldInfo field, object? value) in statics.Where(entry => !IsSame(entry)))
        {
            field.SetValue(null, value);
        }
    }

    private static bool IsRebinding((Slot Slot, object? Before, object? Now) change) => change is { Before: Tensor or null, Now: Tensor or null };

    private static bool IsSame((FieldInfo Field, object? Value) entry) =>
        entry.Field.FieldType.IsValueType ? Equals(Read(entry.Field), entry.Value) : Read(entry.Field) == entry.Value;

    private static object? Read(FieldInfo field)
    {
        try
        {
            return field.GetValue(null);
        }
        catch (Exception error) when (error is TypeInitializationException or TargetInvocationException)
        {
            return null; // Code that gets this far raises the error itself.
        }
    }

    // Such as a stream, a logger or a thread-local value: using it is an effect, or a read, that nothing here would notice.
    private Obstacle? FindUnguarded()
    {
        foreach ((object value, int position, bool isLeaf) in Graph.Nodes.Skip(1))
        {
            ObjectGraph.Edge edge = Graph.Edges[position];
            bool harmless = value is Tensor or DisposeScope or Lock or SemaphoreSlim || value.GetType() == typeof(object) || ObjectGraph.IsImmutable(value);
            bool isUsers = edge.Member.Field is not { } field || Code.IsUsers(field);
            if (isUsers && isLeaf ? !harmless : TorchInternals.HoldsAddress(value))
            {
                Module? holder = ModulePaths.HolderOf(Graph, edge);
                return new(
                    $"its code uses a {ModulePaths.ClassOf(value)}, whose state cannot be checked",
                    "use it outside the compiled code",
                    holder is null ? null : Paths[holder]);
            }
        }

        return null;
    }

    private bool Enter(object value)
    {
        Code.Meet(value);
        return true;
    }

    private FieldInfo? ChangedStatic()
    {
        foreach (var entry in _statics)
        {
            if (!IsSame(entry))
            {
                return entry.Field;
            }
        }

        return null;
    }

    private Module? ChangedMode() => Array.Find(_modes, mode => mode.Module.training != mode.Training).Module;

    // The nearest module, and the name of the slot within it.
    private (Module? Holder, string Name) Locate(Slot slot)
    {
        string name = slot.Owner is Array
            ? ""
            : Layout.Of(slot.Owner.GetType()).Members.First(member => slot.Offset >= member.Offset && slot.Offset < member.Offset + member.Size).Name;
        if (slot.Owner is Module owner)
        {
            return (owner, name);
        }

        ObjectGraph.Edge edge = Graph.Edges[Graph.Nodes[Graph.PositionOf(slot.Owner)].Edge];
        Module? holder = ModulePaths.HolderOf(Graph, edge);
        return (holder, Layout.Join(Graph.PathOf(edge, start => start == holder), name));
    }
}

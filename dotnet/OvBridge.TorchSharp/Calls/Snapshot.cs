using System.Text.Json.Nodes;

namespace OvBridge;

/// <summary>All that a callable's code can reach besides its arguments, as it was at one time.</summary>
internal sealed class Snapshot
{
    private static ulong s_count;

    private readonly StaticField[] _statics;
    private readonly Tensor[] _tensors;
    private readonly Mode[] _modes; // Those that the tap cannot read.
    private readonly Guard _guard;

    /// <param name="callable">The module or the delegate.</param>
    /// <param name="path">Its path in the model.</param>
    /// <param name="variables">Slots whose tensors are inputs, because they keep changing.</param>
    /// <param name="restorable">Whether <see cref="Restore"/> has to be exact.</param>
    /// <exception cref="ObstacleException">The state is too large.</exception>
    public Snapshot(Callable callable, string path, IReadOnlySet<Slot>? variables = null, bool restorable = false)
    {
        bool IsVariable(Slot slot) => variables?.Contains(slot) == true;
        var rules = new ObjectGraph.Rules
        {
            Enters = Enter,
            Follows = Code.Uses,
            IsVariable = IsVariable,
            WithBookkeeping = restorable,
        };
        Array.ForEach(callable.ArgumentTypes, Code.Meet);

        // Each object brings code, and code brings fields, so this goes on until none has been passed over.
        do
        {
            _statics = [.. Code.StaticFields.Select(field => new StaticField(field))];
            Graph = new ObjectGraph([callable.Target, callable.Entry, .. _statics.Select(field => field.Value)], rules);
        }
        while (Code.StaticFields.Count > _statics.Length || Graph.Unfollowed.Any(Code.Uses));

        Variables = [.. Graph.Edges.Where(edge => edge.HoldsTensor && IsVariable(edge.Slot)).Select(edge => edge.Slot)];
        _guard = new Guard(Graph, edge => edge.HoldsTensor && IsVariable(edge.Slot));
        _tensors = [.. Graph.Nodes.Select(node => node.Value).OfType<Tensor>().Where(tensor => !tensor.IsInvalid)];

        Paths = new ModulePaths(Graph, callable.Target, path);
        Module[] modules = [.. Paths.Modules.Where(module => !module.IsDisposed())];
        _modes = [.. modules.Where(module => !module.KeepsModeInLibtorch())
            .Select(module => new Mode(module, module.training))];
        Native = CreateNative(
            [.. modules.Where(TorchInternals.KeepsModeInLibtorch)], [.. modules.OfType<torch.jit.ScriptModule>()]);
        Obstacle = Array.Find(modules, TorchInternals.HasHooks) is { } hooked
            ? new("it has a hook, which must run on every call", "remove the hook", Paths[hooked], "hook")
            : Code.Hazard ?? FindUnguarded();
    }

    public ulong Id { get; } = Interlocked.Increment(ref s_count);

    public Code Code { get; } = new();

    public ObjectGraph Graph { get; }

    public ModulePaths Paths { get; }

    public Slot[] Variables { get; }

    /// <summary>The tensors' layouts and the modules' modes, which the tap checks as part of a replay.</summary>
    public TapStateHandle Native { get; }

    public Obstacle? Obstacle { get; }

    /// <summary>It can never hold again.</summary>
    public bool IsDead => Array.Exists(_tensors, tensor => tensor.IsInvalid);

    public bool HasWeightsToTrain => Array.Exists(_tensors, tensor => tensor.requires_grad);

    /// <summary>Whether the managed side is as it was.</summary>
    public bool Holds() => _guard.Holds() && !IsDead
        && Array.TrueForAll(_statics, field => field.Holds)
        && Array.TrueForAll(_modes, mode => mode.Module.training == mode.Training)
        && Array.TrueForAll(Variables, slot => slot.Reference is Tensor or null);

    public bool HoldsInFull() => Holds() && Tap.ovb_tap_state_holds(Native) != 0;

    /// <summary>The slots that hold another tensor now.</summary>
    public IEnumerable<Slot> ReboundSlots() =>
        _guard.Changes().Where(change => change.IsRebinding).Select(change => change.Slot);

    /// <summary>Names something other than a tensor that has changed.</summary>
    public Obstacle? HostChange()
    {
        static Obstacle Changes(string name, string? module) => new(
            $"its code changes {(name == "" ? "its own state" : name)} on every call",
            "keep such state in a tensor, and update it in place",
            module);

        if (_guard.Changes().FirstOrDefault(change => !change.IsRebinding) is { } change)
        {
            return Changes(Locate(change.Slot, out string? module), module);
        }

        return Array.Find(_statics, field => !field.Holds)?.Info is { } info
            ? Changes($"{info.DeclaringType!.Name}.{info.Name}", null)
            : null;
    }

    public string NameOf(Slot slot)
    {
        string name = Locate(slot, out string? module);
        return Layout.Join(module ?? "", name);
    }

    /// <summary>Puts the managed side back as it was, and returns an action that takes that back.</summary>
    public unsafe Action Restore()
    {
        Guard now = _guard.Renewed();
        StaticField[] statics = Array.ConvertAll(_statics, field => new StaticField(field.Info));
        Tensor[] disposed = Array.FindAll(_tensors, tensor => tensor.IsInvalid);
        _guard.Restore();
        Array.ForEach(_statics, field => field.Restore());
        for (int i = 0; i < _tensors.Length; i++)
        {
            if (_tensors[i].IsInvalid)
            {
                void* handle;
                Tap.ovb_tap_state_tensor(Native, i, &handle).ThrowIfSet();
                _tensors[i].Revive((nint)handle);
            }
        }

        return () =>
        {
            now.Restore();
            Array.ForEach(statics, field => field.Restore());
            Array.ForEach(disposed, tensor => tensor.Dispose());
        };
    }

    private bool Enter(object value)
    {
        Code.Meet(value);
        return true;
    }

    private unsafe TapStateHandle CreateNative(Module[] modules, Module[] scripts)
    {
        JsonArray owners = Paths.OwnersOf(_tensors);
        Array.ForEach(scripts, script => owners.Add((JsonNode)new JsonArray(Paths[script], "")));
        fixed (nint* scripted = Array.ConvertAll(scripts, TorchInternals.NativeModule))
        fixed (nint* tensors = _tensors.Handles(), handles = Array.ConvertAll(modules, TorchInternals.NativeModule))
        {
            Tap.ovb_tap_state_create((void**)tensors, _tensors.Length, owners.ToJsonString(), (void**)handles,
                modules.Length, (void**)scripted, scripts.Length, out TapStateHandle native).ThrowIfSet();
            return native;
        }
    }

    // Using a stream, a logger or a thread-local value is an effect, or a read, that nothing here would notice.
    private Obstacle? FindUnguarded()
    {
        static bool IsHarmless(object value) =>
            value is Tensor or DisposeScope || Framework.IsLock(value)
                || Framework.IsImmutable(value);

        foreach ((object value, ObjectGraph.Edge? edge, bool isLeaf) in Graph.Nodes.Skip(1))
        {
            bool usersField = edge!.Member.Field is not { } field || Code.IsUsers(field);
            if (TorchInternals.HidesState(value) || (isLeaf && usersField && !IsHarmless(value)))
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

    // The name of a slot within the nearest module, if there is one.
    private string Locate(Slot slot, out string? module)
    {
        string name = slot.Owner is Array
            ? ""
            : Layout.Of(slot.Owner.GetType()).Members.Last(member => member.Offset <= slot.Offset).Name;
        ObjectGraph.Edge edge = Graph.Nodes[Graph.PositionOf(slot.Owner)].Edge!;
        Module? holder = slot.Owner as Module ?? ModulePaths.HolderOf(Graph, edge);
        module = holder is null ? null : Paths[holder];
        return holder == slot.Owner ? name : Layout.Join(Graph.PathOf(edge, start => start == holder), name);
    }

    private sealed record Mode(Module Module, bool Training);
}

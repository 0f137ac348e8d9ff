using System.Text.Json.Nodes;

namespace OvBridge;

/// <summary>What a trace is for.</summary>
internal enum Role
{
    Inference,

    /// <summary>A file has no effects, so the call's are of no interest.</summary>
    Export,

    /// <summary>The backward passes that may follow the call are recorded with it.</summary>
    Training,

    /// <summary>The call runs its own backward pass.</summary>
    Step,
}

/// <summary>One eager call, recorded by the tap.</summary>
internal sealed unsafe class Recording : IDisposable
{
    [ThreadStatic]
    private static Recording? t_active;

    private readonly Callable _callable;
    private readonly Inputs _inputs;
    private readonly Role _role;
    private readonly List<Recording> _probes = [];
    private readonly Stack<Module> _running = [];
    private Tensor[] _outputs = [];
    private JsonObject _description = new() { ["names"] = new JsonArray(), ["structure"] = "" };

    private Recording(TapTraceHandle handle, Callable callable, Inputs inputs, Role role) =>
        (Handle, _callable, _inputs, _role) = (handle, callable, inputs, role);

    /// <summary>
    /// This thread's ops are being recorded, so a compiled module inside the call has to run its own code.
    /// </summary>
    public static bool IsActive => t_active is not null;

    public TapTraceHandle Handle { get; }

    public IReadOnlyList<Recording> Probes => _probes;

    public long Ticket => (long)Wishes()["ticket"]!;

    /// <summary>Null if the call's result cannot be made again.</summary>
    public Recipe? Recipe { get; private set; }

    private bool HasEffects => _role != Role.Export;

    private string Path => _inputs.State.Paths.RootPath;

    /// <summary>Null while another thread traces the function. Without a function, a side trace.</summary>
    public static Recording? Begin(FunctionHandle? function, Callable callable, Inputs inputs, Role role)
    {
        bool trains = role is Role.Training or Role.Step;
        string json = new JsonObject
        {
            ["inputs"] = inputs.Describe(callable),
            ["export"] = role == Role.Export,
            ["training"] = trains,
            ["sideless"] = trains,
        }.ToJsonString();
        fixed (nint* tensors = inputs.Tensors.Handles())
        {
            Tap.ovb_tap_trace_begin(
                function ?? new(), inputs.State.Native, inputs.Context, json, (void**)tensors, inputs.Tensors.Length,
                out TapTraceHandle handle).ThrowIfSet();
            return handle.IsInvalid ? null : new(handle, callable, inputs, role);
        }
    }

    /// <summary>Ends a step with its backward pass, which its own trace records.</summary>
    public static void Backward(Tensor loss)
    {
        if (t_active is { _role: Role.Step } trace)
        {
            Tap.ovb_tap_trace_backward(trace.Handle, (void*)loss.Handle).ThrowIfSet();
            GC.KeepAlive(loss);
        }
        else
        {
            loss.backward();
        }
    }

    public static void Enter(Module module)
    {
        t_active?._running.Push(module);
        t_active?.Announce();
    }

    public static void Leave(Module module)
    {
        // A module that threw has not left.
        while (t_active is { } active && active._running.TryPop(out Module? top) && top != module)
        {
        }

        t_active?.Announce();
    }

    public object? Run()
    {
        var arguments = new Guard(_inputs.Arguments.Graph, edge => edge.HoldsTensor);
        if (_inputs.State.Obstacle is { } obstacle)
        {
            Abandon(obstacle);
        }

        using var scope = new ObservedScope();
        object? result = Invoke();
        try
        {
            Recipe = new Recipe(_inputs, result, scope.Current, HasEffects, out _outputs, out _description);
        }
        catch (ObstacleException error)
        {
            Abandon(error.Obstacle);
        }

        if (HasEffects && (!arguments.Holds() || _inputs.Slots.Any(slot => slot.Reference is not (Tensor or null))))
        {
            Abandon(new(
                "its code changes an argument, other than by replacing a tensor in it", "return the new values"));
        }

        return result;
    }

    /// <summary>Makes another call in which compiled modules run their own code, and which the tap ignores.</summary>
    public object? RunUnrecorded(Inputs inputs)
    {
        t_active = this;
        try
        {
            return _callable.Invoke(inputs.Arguments.Values);
        }
        finally
        {
            t_active = null;
        }
    }

    /// <summary>Makes the side traces from which the core learns how sizes vary. They leave no effect behind.</summary>
    public void Probe()
    {
        foreach (JsonNode? sizes in Wishes()["probes"]!.AsArray())
        {
            using var undo = new Undo(_callable, _inputs.State);
            using DisposeScope scope = torch.NewDisposeScope();
            Inputs inputs = _inputs.Copier()(Resize(sizes!.AsArray()));
            Recording probe = Begin(null, _callable, inputs, _role)!;
            _probes.Add(probe);
            try
            {
                probe.Run();
            }
            catch (Exception error)
            {
                string message = error.Message.Split('\n')[0];
                probe.Abandon(new($"at other sizes it raised an error: {message}", "narrow the ranges of Dynamic"));
            }

            if (HasEffects && inputs.State.HostChange() is { } change)
            {
                probe.Abandon(change);
            }

            probe.Finish();
            probe.UndoWrites();
        }
    }

    public void Abandon(Obstacle obstacle) => Tap.ovb_tap_trace_abandon(Handle, obstacle.ToJson(Path)).ThrowIfSet();

    public void Finish()
    {
        fixed (nint* outputs = _outputs.Handles())
        {
            Tap.ovb_tap_trace_finish(Handle, _description.ToJsonString(), (void**)outputs, _outputs.Length,
                Recipe?.Rebinds == true ? 1 : 0).ThrowIfSet();
        }
    }

    public void UndoWrites() => Tap.ovb_tap_trace_undo(Handle).ThrowIfSet();

    /// <summary>Returns whether the callable has to retreat.</summary>
    public bool Submit(FunctionHandle function, TapProgramsHandle programs)
    {
        long verdict;
        fixed (nint* probes = ProbeHandles())
        {
            Tap.ovb_tap_trace_submit(Handle, probes, _probes.Count, function, programs, &verdict).ThrowIfSet();
        }

        return verdict == (long)OvbTapVerdict.Retreat;
    }

    public DraftHandle Export(string path)
    {
        fixed (nint* probes = ProbeHandles())
        {
            Tap.ovb_tap_trace_export(Handle, probes, _probes.Count, path, out DraftHandle draft).ThrowIfSet();
            return draft;
        }
    }

    public void Dispose()
    {
        Handle.Dispose();
        _probes.ForEach(probe => probe.Dispose());
    }

    private nint[] ProbeHandles() => Array.ConvertAll([.. _probes], probe => probe.Handle.DangerousGetHandle());

    private JsonNode Wishes()
    {
        Tap.ovb_tap_trace_json(Handle, out string json).ThrowIfSet();
        return JsonNode.Parse(json)!;
    }

    private object? Invoke()
    {
        using Substitution hooks = _inputs.State.Paths.Follow();
        Announce();
        Tap.ovb_tap_trace_start(Handle).ThrowIfSet();
        t_active = this;
        try
        {
            return _callable.Invoke(_inputs.Arguments.Values);
        }
        finally
        {
            t_active = null;
            Tap.ovb_tap_trace_stop(Handle).ThrowIfSet();
        }
    }

    private void Announce()
    {
        _running.TryPeek(out Module? module);
        string path = module is null ? Path : _inputs.State.Paths[module];
        Tap.ovb_tap_trace_module(Handle, path, ModulePaths.ClassOf(module ?? _callable.Target)).ThrowIfSet();
    }

    // Cuts or repeats each input. Inputs that are one tensor stay one, as long as their sizes agree.
    private Tensor[] Resize(JsonArray sizes)
    {
        var resized = new Tensor[_inputs.Tensors.Length];
        for (int i = 0; i < resized.Length; i++)
        {
            Tensor input = _inputs.Tensors[i];
            long[] shape = [.. sizes[i]!.AsArray().Select(size => (long)size!)];
            int first = Array.FindIndex(_inputs.Tensors, other => ReferenceEquals(other, input));
            resized[i] = first < i && resized[first].shape.SequenceEqual(shape) ? resized[first] : Resize(input, shape);
        }

        return resized;
    }

    private static Tensor Resize(Tensor input, long[] shape)
    {
        // It keeps the order of its dimensions in memory, by which ops choose their way.
        long[] order =
            [.. Enumerable.Range(0, shape.Length).OrderByDescending(dim => input.stride(dim)).Select(dim => (long)dim)];
        Tensor tensor = input.detach();
        for (int dim = 0; dim < shape.Length; dim++)
        {
            tensor = tensor.numel() == 0
                ? tensor.new_zeros(shape)
                : tensor.index_select(dim, torch.arange(shape[dim], torch.int64).remainder(tensor.size(dim)));
        }

        long[] inverse = [.. Enumerable.Range(0, shape.Length).Select(dim => (long)Array.IndexOf(order, dim))];
        Tensor laidOut = input.is_contiguous()
            ? tensor.clone()
            : tensor.permute(order).contiguous().permute(inverse).detach();
        return laidOut.requires_grad_(input.requires_grad);
    }

    /// <summary>
    /// The caller's dispose scope, or one that owns nothing in the end, to see which results the call detaches.
    /// </summary>
    private sealed class ObservedScope : IDisposable
    {
        private readonly DisposeScope _own = torch.NewDisposeScope();

        public ObservedScope()
        {
            Current = _own.Outer() ?? _own;
            if (Current != _own)
            {
                _own.Dispose();
            }
        }

        public DisposeScope Current { get; }

        public void Dispose()
        {
            if (Current == _own)
            {
                _own.Detach(_own.DisposablesView);
                _own.Dispose();
            }
        }
    }
}

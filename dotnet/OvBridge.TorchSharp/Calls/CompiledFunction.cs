using System.Collections.Concurrent;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Text.Json.Nodes;

namespace OvBridge;

/// <summary>Serves the calls of one module or delegate, as the core decides. Safe to share between threads.</summary>
internal sealed class CompiledFunction : IDisposable
{
    /// <summary>
    /// Caches fill, and rebound fields come to light, in the first calls. What still changes after these is state.
    /// </summary>
    private const int SettlingCalls = 3;

    /// <summary>So many kinds of call in a row, with no replay among them, show that plans will never pay.</summary>
    private const int MaxContextsInVain = 32;
    private const int OutputsOnStack = 64;

    private static readonly Obstacle Rearranges = new(
        "its code disposes, reshapes or replaces parts of the model on every call", "do that outside the call");

    private static readonly Obstacle NeverRepeats = new(
        "a field or an argument that is not a tensor differs on every call", "pass such values as tensors");

    private readonly FunctionHandle _function;
    private readonly unsafe int* _enabled;
    private readonly bool _races;
    private readonly TapProgramsHandle _programs;
    private readonly States _states;
    private readonly Retreat _retreat;
    private readonly Calibrator? _calibrator;
    private readonly object _submitting = new();
    private readonly ConcurrentDictionary<Obstacle, Obstacle> _reported = new();
    private readonly HashSet<long> _tracedSinceReplay = []; // Only the thread that traces uses it.
    private volatile Tickets _tickets = new([]);
    private volatile bool _neverSettles;
    private volatile bool _pollIsDue;
    private volatile bool _backwardHasCome;
    private bool _replayed;
    private int _unsettledCalls;
    private int _holders = 1; // The calls in progress, and the owner until it disposes.
    private int _isDisposed;

    public unsafe CompiledFunction(Callable callable, Options? options, string path = "", CompiledFunction? parent = null)
    {
        (Callable, Path, IsChild) = (callable, path, parent is not null);
        _calibrator = Calibrator.Of(callable, options);
        Prejit.Start();
        Tap.ovb_tap_programs_create(out _programs).ThrowIfSet();
        Native.ovb_function_create(
            Options.ToJson(options), path, parent?._function ?? new(), out _function).ThrowIfSet();
        _enabled = Native.ovb_function_enabled(_function);
        _races = Native.ovb_function_races(_function) != 0;
        _states = new States(
            callable, path, state => Tap.ovb_tap_programs_drop(_programs, _function, state.Native).ThrowIfSet());
        _retreat = new Retreat(this);
    }

    public Callable Callable { get; }

    public FunctionHandle Handle => _function;

    public string Path { get; }

    /// <summary>It stands in for a child of a module that has retreated.</summary>
    public bool IsChild { get; }

    /// <summary>Its code ends with <see cref="Recording.Backward"/>.</summary>
    public bool IsStep { get; init; }

    public unsafe bool IsEnabled => Volatile.Read(ref *_enabled) != 0;

    public Report Report() => OvBridge.Report.Of(_function);

    public object? Call(object?[] values)
    {
        if (!TryHold())
        {
            // A thread that calls the original model can still meet the stand-in of a child in its field.
            ObjectDisposedException.ThrowIf(!IsChild, Callable.Target);
            return Callable.Invoke(values);
        }

        try
        {
            return Serve(values, CancellationToken.None);
        }
        finally
        {
            Release();
        }
    }

    /// <summary>Keeps the plans until <see cref="Release"/>. False once it has been disposed.</summary>
    public bool TryHold()
    {
        while (Volatile.Read(ref _isDisposed) == 0 && Volatile.Read(ref _holders) is > 0 and int holders)
        {
            if (Interlocked.CompareExchange(ref _holders, holders + 1, holders) == holders)
            {
                return true;
            }
        }

        return false;
    }

    public void Release()
    {
        if (Interlocked.Decrement(ref _holders) == 0)
        {
            _retreat.Dispose();
            _states.Dispose();
            _programs.Dispose();
            _function.Dispose();
            _tickets = new([]);
        }
    }

    /// <summary>For a caller that holds it. The token stops a replay, but not a compile, which all calls need.</summary>
    public object? Serve(object?[] values, CancellationToken token)
    {
        if (Recording.IsActive || !IsEnabled)
        {
            return Callable.Invoke(values);
        }

        if (!_races)
        {
            return Select(values, token);
        }

        (long elements, int gradients) = (Arguments.CountElements(values), torch.is_grad_enabled() ? 1 : 0);
        var turn = (OvbTurn)Native.ovb_function_turn(_function, elements, gradients);
        long start = Stopwatch.GetTimestamp();
        object? result = turn is OvbTurn.Eager or OvbTurn.TimedEager ? Callable.Invoke(values) : Select(values, token);
        if (turn is OvbTurn.TimedCompiled or OvbTurn.TimedEager)
        {
            double seconds = (double)(Stopwatch.GetTimestamp() - start) / Stopwatch.Frequency;
            Native.ovb_function_timed(_function, elements, gradients, (int)turn, seconds).ThrowIfSet();
        }

        return result;
    }

    /// <summary>Reports something that runs in TorchSharp, or throws if fallback is off.</summary>
    public void FallBack(Obstacle obstacle)
    {
        if (!_reported.ContainsKey(obstacle))
        {
            Native.ovb_function_fall_back(_function, obstacle.ToJson(Path)).ThrowIfSet();
            _reported[obstacle] = obstacle;
            _pollIsDue = true;
            PollIfDue();
        }
    }

    /// <summary>A backward pass has to run a call again. There is a cause if it had a plan.</summary>
    public void NoteEagerBackward(string? cause)
    {
        if (_function.IsClosed)
        {
            return;
        }

        if (cause is not null)
        {
            FallBack(new(cause, "none is needed: that pass runs in TorchSharp", Op: "autograd"));
        }
        else if (!_backwardHasCome)
        {
            _backwardHasCome = true;
            _states.Clear();
        }
    }

    public void Dispose()
    {
        if (Interlocked.Exchange(ref _isDisposed, 1) == 0)
        {
            Release();
        }
    }

    private object? Select(object?[] values, CancellationToken token)
    {
        _calibrator?.Prepare(_function, values);
        if (_neverSettles)
        {
            return _retreat.Run(values);
        }

        Inputs? inputs = Prepare(values, useLatest: true);
        while (inputs is not null)
        {
            Tickets tickets = _tickets;
            switch (Replay(inputs, tickets, token, out object? result))
            {
                case OvbTapVerdict.Done:
                    return result;
                case OvbTapVerdict.Trace when Callable.Meet(inputs.Arguments):
                    _states.Clear();
                    inputs = Prepare(values, useLatest: false);
                    break;
                case OvbTapVerdict.Trace when Trace(inputs, tickets, out result):
                    return result;
                case OvbTapVerdict.Retreat:
                    PollIfDue();
                    return _retreat.Run(values);
                case OvbTapVerdict.StateChanged:
                    inputs = Prepare(values, useLatest: false);
                    break;
                default:
                    PollIfDue();
                    inputs = null;
                    break;
            }
        }

        return Callable.Invoke(values);
    }

    private Role RoleOf(Inputs inputs)
    {
        if (IsStep)
        {
            return Role.Step;
        }

        // A model in evaluation mode has most likely just been called without no_grad.
        bool fromInputs = Array.Exists(inputs.Tensors, tensor => tensor.requires_grad);
        List<Module> modules = inputs.State.Paths.Outermost;
        bool expected = modules.Count == 0 ? fromInputs : modules.Exists(each => !each.IsDisposed() && each.training);
        bool possible = torch.is_grad_enabled() && (fromInputs || inputs.State.HasWeightsToTrain);
        return possible && (expected || _backwardHasCome) ? Role.Training : Role.Inference;
    }

    // Null if the call has to run eagerly.
    private Inputs? Prepare(object?[] values, bool useLatest)
    {
        try
        {
            var arguments = new Arguments(values);
            Snapshot? state = useLatest ? _states.Latest : null;
            if (state is null)
            {
                state = _states.Find(out bool isNew);
                if (isNew)
                {
                    _retreat.Reset();
                }
            }

            return new Inputs(arguments, state);
        }
        catch (ObstacleException error)
        {
            FallBack(error.Obstacle);
        }

        return null;
    }

    [SkipLocalsInit]
    private unsafe OvbTapVerdict Replay(Inputs inputs, Tickets tickets, CancellationToken token, out object? result)
    {
        int count = inputs.Tensors.Length + tickets.MostOutputs;
        Span<nint> handles = count <= OutputsOnStack ? stackalloc nint[OutputsOnStack] : new nint[count];
        for (int i = 0; i < inputs.Tensors.Length; i++)
        {
            handles[i] = inputs.Tensors[i].Handle;
        }

        var call =
            new OvbTapCall { Context = inputs.Context, Newest = tickets.Newest, InputCount = inputs.Tensors.Length };
        fixed (nint* first = handles)
        {
            call.Inputs = (void**)first;
            call.Outputs = call.Inputs + call.InputCount;
            using Cancellation.Scope watching = Cancellation.Watch(token);
            Tap.ovb_tap_replay(_programs, _function, inputs.State.Native, &call).ThrowIfSet();
        }

        result = null;
        if (call.Verdict == (long)OvbTapVerdict.Done)
        {
            (_, Recipe recipe, Gradient gradient) = tickets[call.Ticket];
            if (call.Gradient is not null)
            {
                gradient.Bind(call.Gradient);
            }

            result = recipe.Apply(inputs, handles[inputs.Tensors.Length..]);
            _replayed = true;
        }

        GC.KeepAlive(inputs);
        return (OvbTapVerdict)call.Verdict;
    }

    // False if another thread is tracing, or has just done so and may have made the plan that this call lacked.
    private bool Trace(Inputs inputs, Tickets tickets, out object? result)
    {
        result = null;
        using Recording? trace = Recording.Begin(_function, Callable, inputs, RoleOf(inputs));
        if (trace is null || !ReferenceEquals(tickets, _tickets))
        {
            return false;
        }

        Snapshot state = inputs.State;
        Func<IReadOnlyList<Tensor>, Inputs> copier = inputs.Copier();
        trace.Probe();
        result = trace.Run();

        if (_replayed)
        {
            _tracedSinceReplay.Clear();
            (_replayed, _unsettledCalls) = (false, 0);
        }

        Obstacle? lasting = null;
        if (!state.HoldsInFull())
        {
            lasting = state.HostChange() ?? Rearranges;
            _states.AddVariables(state.ReboundSlots());
            if (++_unsettledCalls < SettlingCalls)
            {
                return true;
            }
        }
        else
        {
            _unsettledCalls = 0;
            _tracedSinceReplay.Add(inputs.Context);
            lasting = _tracedSinceReplay.Count > MaxContextsInVain ? NeverRepeats : null;
        }

        if (lasting is not null)
        {
            trace.Abandon(lasting);
        }

        trace.Finish();
        lock (_submitting)
        {
            _neverSettles = trace.Submit(_function, _programs) && lasting is not null;
            if (trace.Recipe is { } recipe)
            {
                var gradient = new Gradient(this, state, copier, inputs.Tensors.Length, recipe.OutputCount);
                _tickets = new([.. _tickets.All, new(trace.Ticket, recipe, gradient)]);
            }

            Poll();
        }

        _pollIsDue = true; // A plan that fails later has a warning to give.
        return true;
    }

    private void PollIfDue()
    {
        if (_pollIsDue && Monitor.TryEnter(_submitting))
        {
            try
            {
                _pollIsDue = false;
                Poll();
            }
            finally
            {
                Monitor.Exit(_submitting);
            }
        }
    }

    private unsafe void Poll()
    {
        Native.ovb_function_poll(_function, out string json).ThrowIfSet();
        JsonNode news = JsonNode.Parse(json)!;
        long[] live = Array.ConvertAll([.. news["tickets"]!.AsArray()], ticket => (long)ticket!);
        fixed (long* first = live)
        {
            Tap.ovb_tap_programs_keep(_programs, first, live.Length).ThrowIfSet();
        }

        _tickets = new(Array.FindAll(_tickets.All, ticket => live.Contains(ticket.Number)));
        if ((string?)news["warning"] is { } warning)
        {
            Log.Warn(warning);
        }
    }

    /// <summary>
    /// Never changed, so that a call can rebuild the result of whichever ticket the tap picks from it.
    /// </summary>
    private sealed record Tickets(Ticket[] All)
    {
        public long Newest => All is [.., var last] ? last.Number : -1;

        public int MostOutputs { get; } = All.Aggregate(0, (most, ticket) => Math.Max(most, ticket.Recipe.OutputCount));

        public Ticket this[long number] => Array.FindLast(All, ticket => ticket.Number == number)!;
    }

    private sealed record Ticket(long Number, Recipe Recipe, Gradient Gradient);
}

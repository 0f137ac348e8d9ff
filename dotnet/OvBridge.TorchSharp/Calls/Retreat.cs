namespace OvBridge;

/// <summary>Runs a module's own code, with compiled stand-ins in the fields that hold its children.</summary>
internal sealed class Retreat(CompiledFunction parent) : IDisposable
{
    private static readonly Type[] StandIns =
    [
        typeof(StandIn<,>), typeof(StandIn<,,>), typeof(StandIn<,,,>),
        typeof(StandIn<,,,,>), typeof(StandIn<,,,,,>), typeof(StandIn<,,,,,,>),
    ];

    private readonly object _gate = new();
    private Dictionary<Module, Module> _standIns = new(ReferenceEqualityComparer.Instance);
    private volatile (Slot Slot, Module StandIn)[]? _places;

    public object? Run(object?[] values)
    {
        using var substitution = new Substitution();
        foreach ((Slot slot, Module standIn) in _places ?? FindPlaces())
        {
            if (!substitution.Add(slot, standIn))
            {
                _places = null; // A child has been replaced. It runs eagerly this once.
            }
        }

        return parent.Callable.Invoke(values);
    }

    /// <summary>The model has changed, so its children are looked for again.</summary>
    public void Reset() => _places = null;

    public void Dispose()
    {
        lock (_gate)
        {
            foreach (Module standIn in _standIns.Values)
            {
                standIn.Dispose();
            }
        }
    }

    private static Type? StandInTypeOf(Module child)
    {
        for (Type? type = child.GetType(); type is not null; type = type.BaseType)
        {
            Type[] arguments = type.GenericTypeArguments;
            if (TorchInternals.Declares(type) && type.Name.StartsWith("Module`", StringComparison.Ordinal))
            {
                return StandIns[arguments.Length - 2].MakeGenericType(arguments);
            }
        }

        return null;
    }

    private (Slot, Module)[] FindPlaces()
    {
        lock (_gate)
        {
            Snapshot state;
            try
            {
                state = new Snapshot(parent.Callable, parent.Path);
            }
            catch (ObstacleException)
            {
                return _places = [];
            }

            using TapStateHandle native = state.Native;
            var standIns = new Dictionary<Module, Module>(ReferenceEqualityComparer.Instance);
            var places = new List<(Slot, Module)>();
            var refused = new List<Module>();
            foreach (ObjectGraph.Edge edge in Candidates(state, standIns))
            {
                var child = (Module)edge.Target!;
                Type type = StandInTypeOf(child)!;
                bool castAway = state.Code.TestedTypes.Any(tested =>
                    tested.IsInstanceOfType(child) && !tested.IsAssignableFrom(type));
                if (castAway || !edge.Member.Type.IsAssignableFrom(type))
                {
                    refused.Add(child);
                    continue;
                }

                if (!standIns.TryGetValue(child, out Module? standIn))
                {
                    standIns[child] = standIn = _standIns.GetValueOrDefault(child)
                        ?? Create(type, child, state.Paths[child]);
                }

                places.Add((edge.Slot, standIn));
            }

            _standIns = standIns;
            // A container whose own children were all reached needs no mention.
            foreach (Module child in refused.Where(child => !standIns.ContainsKey(child) && !child.children().Any()))
            {
                parent.FallBack(new(
                    $"its parent runs its own code, which needs a real {ModulePaths.ClassOf(child)} there",
                    "declare the field as a Module<...>, or compile this module yourself",
                    state.Paths[child]));
            }

            return _places = [.. places];
        }
    }

    // The fields that hold a child, outermost first. The search goes on inside the children that were not replaced.
    private IEnumerable<ObjectGraph.Edge> Candidates(Snapshot state, Dictionary<Module, Module> replaced)
    {
        ObjectGraph graph = state.Graph;
        ILookup<int, ObjectGraph.Edge> edgesFrom = graph.Edges.ToLookup(edge => edge.From);
        HashSet<int> seen = [0];
        var queue = new Queue<int>(seen);
        while (queue.TryDequeue(out int node))
        {
            foreach (ObjectGraph.Edge edge in edgesFrom[node])
            {
                // The model must still list its own modules.
                bool isListing = edge.Member.Field is { } field && TorchInternals.IsRegistry(field);
                if (edge.To < 0 || edge.Target is IStandIn || isListing)
                {
                    continue;
                }

                // `forward` skips a module's hooks, but its stand-in could not.
                bool inRealObject = node != 0 && edge.Slot.Owner == graph.Nodes[node].Value;
                if (edge.Target is Module child && inRealObject && child != parent.Callable.Target && !child.HasHooks()
                    && StandInTypeOf(child) is not null)
                {
                    yield return edge;
                }

                if (!(edge.Target is Module module && replaced.ContainsKey(module)) && seen.Add(edge.To))
                {
                    queue.Enqueue(edge.To);
                }
            }
        }
    }

    private Module Create(Type type, Module child, string path) =>
        (Module)Activator.CreateInstance(type, child, path, parent)!;
}

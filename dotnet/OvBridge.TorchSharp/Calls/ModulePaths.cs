using System.Text.Json.Nodes;

namespace OvBridge;

/// <summary>The path of each module in a model, and the hooks that tell a trace which of them is running.</summary>
internal sealed class ModulePaths
{
    private readonly Dictionary<Module, string> _paths = new(ReferenceEqualityComparer.Instance);

    public ModulePaths(ObjectGraph graph, object root, string rootPath)
    {
        RootPath = rootPath;
        foreach ((object value, ObjectGraph.Edge? edge, _) in graph.Nodes)
        {
            if (value is Module module && !_paths.ContainsKey(module))
            {
                // No module lists it, so it goes by the fields that lead to it.
                Module? holder = HolderOf(graph, edge!);
                string below = module == root ? "" : graph.PathOf(edge!, owner => owner == holder);
                Add(module, Layout.Join(holder is null ? rootPath : _paths[holder], below));
                if (holder is null && module is not IStandIn { Function.Callable.Target: not Module })
                {
                    Outermost.Add(module);
                }
            }
        }
    }

    public string RootPath { get; }

    public IEnumerable<Module> Modules => _paths.Keys;

    public List<Module> Outermost { get; } = [];

    public string this[Module module] => _paths.GetValueOrDefault(module, RootPath);

    public static string ClassOf(object module) => module is Delegate ? "" : module.GetType().Name.Split('`')[0];

    /// <summary>The nearest module from which an edge is reached.</summary>
    public static Module? HolderOf(ObjectGraph graph, ObjectGraph.Edge edge) =>
        graph.Ancestry(edge).Select(step => step.Slot.Owner).OfType<Module>()
            .FirstOrDefault(module => module is not IStandIn);

    /// <summary>The path and the class of the module that lists each tensor, or else empty ones.</summary>
    public JsonArray OwnersOf(Tensor[] tensors)
    {
        var owners = new Dictionary<Tensor, JsonArray>(ReferenceEqualityComparer.Instance);
        foreach (Module module in _paths.Keys.Where(module => module is not (IStandIn or torch.jit.ScriptModule)))
        {
            // A module that libtorch implements lists the tensors of its children too.
            void Own(string name, Tensor tensor) =>
                owners.TryAdd(tensor,
                    new(Layout.Join(_paths[module], name[..Math.Max(name.LastIndexOf('.'), 0)]), ClassOf(module)));

            foreach ((string name, Tensor parameter) in module.named_parameters(recurse: false))
            {
                Own(name, parameter);
            }

            foreach ((string name, Tensor buffer) in module.named_buffers(recurse: false))
            {
                Own(name, buffer);
            }
        }

        return new([.. tensors.Select(tensor => owners.GetValueOrDefault(tensor) ?? new("", ""))]);
    }

    /// <summary>
    /// Until it is disposed, each module tells the trace of the calling thread when it starts and ends.
    /// </summary>
    public Substitution Follow()
    {
        var substitution = new Substitution();
        foreach (Module module in _paths.Keys)
        {
            if (module is not torch.jit.ScriptModule && module.HookSlots() is [var before, var after, ..])
            {
                substitution.Add(before, new Hooks(before, Recording.Enter));
                substitution.Add(after, new Hooks(after, Recording.Leave));
            }
        }

        return substitution;
    }

    private void Add(Module module, string path)
    {
        // The tap knows the parts of a TorchScript module.
        if (!_paths.TryAdd(module, path) || module is torch.jit.ScriptModule)
        {
            return;
        }

        var children = module is IStandIn { Function.Callable.Target: Module borrowed }
            ? [("", borrowed)]
            : module.named_children();
        foreach ((string name, Module child) in children)
        {
            Add((Module)Substitution.Original(child)!, Layout.Join(path, name));
        }
    }

    /// <summary>
    /// A module's hooks and ours. Adding to its own dictionary would break a thread that is running it.
    /// </summary>
    internal sealed class Hooks : Dictionary<string, Action<Module>>
    {
        private const string Key = "ovbridge";

        public Hooks(Slot slot, Action<Module> hook)
        {
            Original = (Dictionary<string, Action<Module>>)Substitution.Original(slot.Reference)!;
            foreach ((string key, Action<Module> own) in Original)
            {
                Add(key, own);
            }

            Add(Key, hook);
        }

        public Dictionary<string, Action<Module>> Original { get; }

        /// <summary>Passes on the hooks that were added or removed in the meantime.</summary>
        public void HandBack()
        {
            foreach (string key in Original.Keys.Except(Keys).ToArray())
            {
                Original.Remove(key);
            }

            foreach (string key in Keys.Where(key => key != Key))
            {
                Original.TryAdd(key, this[key]);
            }
        }
    }
}

using System.Text.Json.Nodes;

namespace OvBridge;

/// <summary>The tensors that one call is given: those in its arguments, then those in the state's variables.</summary>
internal sealed class Inputs
{
    public Inputs(Arguments arguments, Snapshot state)
    {
        (Arguments, State) = (arguments, state);
        Slots = state.Variables.Length == 0 ? arguments.Slots : [.. arguments.Slots, .. state.Variables];
        Held = new Tensor?[Slots.Length];
        var hash = default(Hash);
        hash.Add(state.Id);
        hash.Add(arguments.Signature);
        hash.Add((ulong)torch.get_default_dtype());
        hash.Add((ulong)torch.get_default_device().type);
        int live = 0;
        for (int i = 0; i < Slots.Length; i++)
        {
            Tensor? tensor = Held[i] = Slots[i].Reference as Tensor;
            live += tensor is { IsInvalid: false } ? 1 : 0;
            hash.Add(tensor is null ? 0UL : tensor.IsInvalid ? 1UL : 2UL + (ulong)SlotOf(tensor));
        }

        Context = (long)hash.Value;
        Tensors = live == Held.Length ? (Tensor[])Held! : [.. Held.OfType<Tensor>().Where(tensor => !tensor.IsInvalid)];
    }

    public Arguments Arguments { get; }

    public Snapshot State { get; }

    public Slot[] Slots { get; }

    /// <summary>What each slot held when the call began, which may be null or a disposed tensor.</summary>
    public Tensor?[] Held { get; }

    /// <summary>The others.</summary>
    public Tensor[] Tensors { get; }

    public long Context { get; }

    /// <summary>The first slot that held this very object, or -1.</summary>
    public int SlotOf(Tensor? tensor)
    {
        for (int i = 0; i < Held.Length; i++)
        {
            if (ReferenceEquals(Held[i], tensor))
            {
                return i;
            }
        }

        return -1;
    }

    /// <summary>Whether the call has disposed the tensor that a slot held.</summary>
    public bool HasDisposed(int slot) =>
        Held[slot] is { IsInvalid: true } held && Array.Exists(Tensors, live => ReferenceEquals(live, held));

    /// <summary>The name and the position of each of <see cref="Tensors"/>.</summary>
    public JsonArray Describe(Callable callable)
    {
        string[] parameters = callable.ParameterNames();
        ObjectGraph graph = Arguments.Graph;
        IEnumerable<JsonNode> inArguments = Arguments.TensorEdges.Select(edge =>
        {
            int position = graph.Ancestry(edge).Last().Index;
            string name = Layout.Join(parameters[position], graph.PathOf(edge));
            return new JsonObject { ["name"] = name, ["position"] = position };
        });
        IEnumerable<JsonNode> inState =
            State.Variables.Select(slot => new JsonObject { ["name"] = State.NameOf(slot) });
        return [.. inArguments.Concat(inState).Where((_, slot) => Held[slot] is { IsInvalid: false })];
    }

    /// <summary>
    /// Returns a function that sets up a call like this one, on other tensors. It overwrites the state's variables.
    /// </summary>
    public Func<IReadOnlyList<Tensor>, Inputs> Copier()
    {
        Func<Arguments> copy = Arguments.Copier();
        Snapshot state = State;
        int next = 0;
        int[] positions = [.. Held.Select(tensor => tensor is { IsInvalid: false } ? next++ : -1)];
        return tensors =>
        {
            Arguments arguments = copy();
            foreach ((Slot slot, int position) in arguments.Slots.Concat(state.Variables).Zip(positions))
            {
                slot.Reference = position < 0 ? null : tensors[position];
            }

            return new Inputs(arguments, state);
        };
    }
}

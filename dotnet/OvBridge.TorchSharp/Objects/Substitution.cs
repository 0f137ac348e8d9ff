namespace OvBridge;

/// <summary>
/// Puts objects in place of others for the length of a call. Threads that overlap share a substitute.
/// </summary>
internal sealed class Substitution : IDisposable
{
    private static readonly Dictionary<Slot, int> Users = [];

    private readonly List<Slot> _slots = [];

    /// <summary>What a value stands in for, or else the value.</summary>
    public static object? Original(object? value) => value switch
    {
        ModulePaths.Hooks hooks => hooks.Original,
        IStandIn { Function: { IsChild: true } function } => function.Callable.Target,
        _ => value,
    };

    /// <summary>
    /// Does nothing, and returns false, if the slot no longer holds what the substitute stands in for.
    /// </summary>
    public bool Add(Slot slot, object substitute)
    {
        lock (Users)
        {
            if (Original(slot.Reference) != Original(substitute))
            {
                return false;
            }

            if (Original(slot.Reference) == slot.Reference)
            {
                slot.Reference = substitute;
            }

            Users[slot] = Users.GetValueOrDefault(slot) + 1;
        }

        _slots.Add(slot);
        return true;
    }

    public void Dispose()
    {
        lock (Users)
        {
            foreach (Slot slot in _slots)
            {
                if (--Users[slot] == 0)
                {
                    Users.Remove(slot);
                    (slot.Reference as ModulePaths.Hooks)?.HandBack();
                    slot.Reference = Original(slot.Reference);
                }
            }
        }

        _slots.Clear();
    }
}

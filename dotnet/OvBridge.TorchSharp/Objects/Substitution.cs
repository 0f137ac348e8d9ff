namespace OvBridge;

/// <summary>Puts objects in place of others for the length of a call. Threads that overlap share a substitute.</summary>
internal sealed class Substitution : IDisposable
{
    private static readonly Dictionary<Slot, (object Substitute, int Users)> Installed = [];

    private readonly List<Slot> _slots = [];

    /// <summary>What a value stands in for, or else the value.</summary>
    public static object? Original(object? value) => value switch
    {
        ModulePaths.Hooks hooks => hooks.Original,
        IStandIn { Function: { IsChild: true } function } => function.Callable.Target,
        _ => value,
    };

    /// <summary>Does nothing, and returns false, if the slot no longer holds what the substitute stands in for.</summary>
    public bool Add(Slot slot, object substitute)
    {
        lock (Installed)
        {
            if (Original(slot.Reference) != Original(substitute))
            {
                return false;
            }

            if (!Installed.TryGetValue(slot, out var entry))
            {
                slot.Reference = entry.Substitute = substitute;
            }

            Installed[slot] = (entry.Substitute, entry.Users + 1);
        }

        _slots.Add(slot);
        return true;
    }

    public void Dispose()
    {
        lock (Installed)
        {
            foreach (Slot slot in _slots)
            {
                (object substitute, int users) = Installed[slot];
                if (users > 1)
                {
                    Installed[slot] = (substitute, users - 1);
                    continue;
                }

                Installed.Remove(slot);
                (substitute as ModulePaths.Hooks)?.HandBack();
                Interlocked.CompareExchange(ref slot.Reference, Original(substitute), substitute);
            }
        }

        _slots.Clear();
    }
}

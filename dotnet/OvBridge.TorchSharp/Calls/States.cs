using TorchSharp.Modules;

namespace OvBridge;

/// <summary>The recent snapshots of a callable, such as one in training mode and one in evaluation mode.</summary>
internal sealed class States(Callable callable, string path, Action<Snapshot> forget) : IDisposable
{
    private const int Capacity = 8;

    private readonly object _gate = new();
    private HashSet<Slot> _variables = [];
    private HashSet<Slot> _reboundLastTime = [];
    private volatile Snapshot[] _recent = [];

    /// <summary>The one that was last in use, if the managed side still matches it.</summary>
    public Snapshot? Latest => _recent is [var latest, ..] && latest.Holds() ? latest : null;

    /// <summary>Finds or makes the snapshot that holds in full.</summary>
    /// <exception cref="ObstacleException">The state is too large.</exception>
    public Snapshot Find(out bool isNew)
    {
        lock (_gate)
        {
            Snapshot? found = Array.Find(_recent, state => state.HoldsInFull());
            isNew = found is null;
            if (isNew && _recent is [var latest, ..])
            {
                // A tensor that the caller keeps replacing, such as a captured variable, is an input.
                HashSet<Slot> rebound = [.. latest.ReboundSlots()];
                bool repeated = rebound.Count > 0 && rebound.SetEquals(_reboundLastTime)
                    && !rebound.Any(slot => slot.Reference is Parameter);
                _reboundLastTime = rebound;
                AddVariables(repeated ? rebound : []);
            }

            found ??= new Snapshot(callable, path, _variables);
            _variables = isNew ? [.. found.Variables] : _variables;
            Keep([found, .. _recent.Where(state => state != found && !state.IsDead).Take(Capacity - 1)]);
            return found;
        }
    }

    public void AddVariables(IEnumerable<Slot> slots)
    {
        lock (_gate)
        {
            HashSet<Slot> variables = [.. _variables, .. slots];
            if (variables.Count > _variables.Count)
            {
                _variables = variables;
                Keep([]);
            }
        }
    }

    public void Clear()
    {
        lock (_gate)
        {
            Keep([]);
        }
    }

    public void Dispose()
    {
        lock (_gate)
        {
            Array.ForEach(_recent, state => state.Native.Dispose());
            _recent = [];
        }
    }

    private void Keep(Snapshot[] kept)
    {
        Snapshot[] before = _recent;
        _recent = kept;
        foreach (Snapshot state in before.Except(kept))
        {
            forget(state);
        }
    }
}

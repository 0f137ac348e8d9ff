namespace OvBridge;

/// <summary>Puts a callable's managed state back when it is disposed.</summary>
internal sealed class Undo(Callable callable, Snapshot state) : IDisposable
{
    private readonly Snapshot _whole = new(callable, state.Paths.RootPath, restorable: true);

    public void Dispose()
    {
        _whole.Restore();
        _whole.Native.Dispose();
    }
}

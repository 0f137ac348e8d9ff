namespace OvBridge;

/// <summary>A call on the thread pool, with the modes and the dispose scope that its caller had.</summary>
/// <remarks>
/// A scope is not safe to share between threads. So the call makes its tensors in a scope of its own, and this object
/// stands for that in the caller's.
/// </remarks>
internal sealed class AsyncCall : IDisposable
{
    private readonly object _gate = new();
    private readonly bool _grad = torch.is_grad_enabled();
    private readonly bool _inference = torch.is_inference_mode_enabled();
    private readonly int _threads = torch.get_num_threads();
    private readonly DisposeScope? _callers = TorchInternals.CurrentScope();
    private readonly DisposeScope? _outer;
    private readonly List<Tensor> _aliases = [];
    private readonly object?[] _values;
    private DisposeScope? _made;
    private bool _isDisposed;

    // The arguments get handles of their own, so the caller may dispose its tensors at once.
    private AsyncCall(object?[] values)
    {
        ObjectGraph graph = Walk(values);
        _values = new Blueprint(graph).Build([.. graph.Nodes.Select(node => node.IsLeaf ? Keep(node.Value) : null)]);
        _outer = _callers?.Outer();
        _callers?.Members().Add(this);
    }

    public static Task<TResult> Start<TResult>(CompiledFunction function, object?[] values, CancellationToken token)
    {
        var call = new AsyncCall(values);
        ObjectDisposedException.ThrowIf(!function.TryHold(), function.Callable.Target);
        return Cancellation.Run(
            () => (TResult)call.Run(function, token)!,
            () =>
            {
                call._aliases.ForEach(alias => alias.Dispose());
                function.Release();
            },
            token);
    }

    /// <summary>The caller's scope ends.</summary>
    public void Dispose()
    {
        lock (_gate)
        {
            _isDisposed = true;
            _made?.Dispose();
        }
    }

    private static ObjectGraph Walk(object?[] roots) =>
        new(roots, new() { Enters = Blueprint.CanCopy, WithBookkeeping = true });

    private object Keep(object leaf)
    {
        if (leaf.GetType() != typeof(Tensor) || leaf is not Tensor { IsInvalid: false } tensor)
        {
            return leaf;
        }

        _aliases.Add(tensor.alias().DetachFromDisposeScope());
        return _aliases[^1];
    }

    private object? Run(CompiledFunction function, CancellationToken token)
    {
        if (torch.get_num_threads() != _threads)
        {
            torch.set_num_threads(_threads); // A thread keeps the number that it began with.
        }

        using IDisposable inference = torch.inference_mode(_inference), grad = torch.set_grad_enabled(_grad);
        var arguments = new Guard(Walk(_values), _ => false);
        DisposeScope made = torch.NewDisposeScope();
        try
        {
            object? result = function.Serve(_values, token);
            if (!arguments.Holds())
            {
                throw new OvBridgeException(
                    "Expected a model that leaves the objects among its arguments unchanged, since CallAsync gives it "
                    + "copies. Return the new values, or use call.");
            }

            ObjectGraph returned = Walk([result]);
            made.Attach(_aliases.FindAll(alias => returned.PositionOf(alias) >= 0));
            _aliases.RemoveAll(alias => returned.PositionOf(alias) >= 0);
            return result;
        }
        finally
        {
            HandOver(made);
        }
    }

    private void HandOver(DisposeScope made)
    {
        lock (_gate)
        {
            if (_callers is null)
            {
                made.Detach(made.DisposablesView);
            }

            if (_callers is null || _isDisposed)
            {
                made.Dispose();
                return;
            }

            made.LeaveThread(_outer);
            _made = made;
        }
    }
}

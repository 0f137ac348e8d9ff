using System.Numerics.Tensors;

namespace OvBridge;

// Each of these runs on the thread pool. Its task ends only when OpenVINO has let go of the caller's memory.
public sealed partial class OvModel
{
    /// <summary>Runs a model with one input and one output on memory that is left alone until the task ends.</summary>
    /// <exception cref="OvBridgeException">The memory has the wrong type or length, or a value is out of range.</exception>
    public Task RunAsync<TInput, TOutput>(
        ReadOnlyMemory<TInput> input, Memory<TOutput> output, CancellationToken cancellationToken = default)
        where TInput : unmanaged
        where TOutput : unmanaged => Start(() => Run(input.Span, output.Span), cancellationToken);

    /// <summary>Runs the model on a <see cref="Tensor{T}"/> for each input, in order.</summary>
    /// <exception cref="OvBridgeException">An input is missing, or has the wrong type, shape or values.</exception>
    public Task<OvOutputs> RunAsync(ReadOnlySpan<IReadOnlyTensor> inputs, CancellationToken cancellationToken = default)
    {
        IReadOnlyTensor[] kept = [.. inputs];
        return Start(() => Run(kept), cancellationToken);
    }

    /// <summary>Runs the model on a <see cref="Tensor{T}"/> for each input, by name.</summary>
    /// <exception cref="OvBridgeException">An input is missing, or has the wrong type, shape or values.</exception>
    public Task<OvOutputs> RunAsync(
        IReadOnlyDictionary<string, IReadOnlyTensor> inputs, CancellationToken cancellationToken = default)
    {
        Dictionary<string, IReadOnlyTensor> kept = new(inputs);
        return Start(() => Run(kept), cancellationToken);
    }

    /// <summary>Runs the model into the caller's tensors, which are row-major and have the results' shapes.</summary>
    /// <exception cref="OvBridgeException">A tensor is missing, or has the wrong type, shape or values.</exception>
    public Task RunIntoAsync(
        ReadOnlySpan<ITensor> outputs, ReadOnlySpan<IReadOnlyTensor> inputs,
        CancellationToken cancellationToken = default)
    {
        ITensor[] targets = [.. outputs];
        IReadOnlyTensor[] sources = [.. inputs];
        return Start(() => RunInto(targets, sources), cancellationToken);
    }

    private Task<bool> Start(Action run, CancellationToken token) => Start(
        () =>
        {
            run();
            return true;
        },
        token);

    private Task<TResult> Start<TResult>(Func<TResult> run, CancellationToken token)
    {
        ObjectDisposedException.ThrowIf(_isDisposed, this);
        bool isHeld = false;
        _handle.DangerousAddRef(ref isHeld);
        return Cancellation.Run(
            () =>
            {
                using Cancellation.Scope watching = Cancellation.Watch(token);
                return run();
            },
            _handle.DangerousRelease,
            token);
    }
}

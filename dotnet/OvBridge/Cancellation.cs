using System.Runtime.InteropServices;

namespace OvBridge;

/// <summary>Lets a token stop the inference that this thread is waiting for.</summary>
internal static class Cancellation
{
    [ThreadStatic]
    private static CancellationToken t_token;

    /// <summary>Until the result is disposed, the core's calls fail once the token is cancelled.</summary>
    public static unsafe Scope Watch(CancellationToken token)
    {
        if (token.CanBeCanceled)
        {
            t_token = token;
            Native.ovb_set_interrupt_check((delegate* unmanaged<int>)&IsRequested);
        }

        return new(token.CanBeCanceled);
    }

    /// <summary>Runs work on the thread pool. The task ends only when the work has, or if it never begins.</summary>
    /// <param name="work">What to run.</param>
    /// <param name="release">Runs before the task ends, in either case.</param>
    /// <param name="token">An error of the core counts as its doing once it is cancelled.</param>
    public static async Task<TResult> Run<TResult>(Func<TResult> work, Action release, CancellationToken token)
    {
        try
        {
            return await Task.Run(work, token).ConfigureAwait(false);
        }
        catch (OvBridgeException error) when (token.IsCancellationRequested)
        {
            throw new OperationCanceledException("The call was cancelled.", error, token);
        }
        finally
        {
            release();
        }
    }

    [UnmanagedCallersOnly]
    private static int IsRequested() => t_token.IsCancellationRequested ? 1 : 0;

    public readonly struct Scope(bool isWatching) : IDisposable
    {
        public unsafe void Dispose()
        {
            if (isWatching)
            {
                Native.ovb_set_interrupt_check(null);
                t_token = default;
            }
        }
    }
}

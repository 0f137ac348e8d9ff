using System.Globalization;
using System.Net;
using System.Net.Sockets;
using System.Text.Json.Nodes;

namespace OvBridge;

/// <summary>The processes that train one model together, each on its share of every batch, over gloo.</summary>
/// <remarks>
/// Every worker makes the same calls in the same order. If one ends or times out, the others' calls throw
/// <see cref="OvBridgeException"/>.
/// </remarks>
public sealed unsafe class Workers : IDisposable
{
    private const int DefaultPort = 29500;
    private static readonly TimeSpan DefaultTimeout = TimeSpan.FromMinutes(10);
    private static int s_joins;

    private readonly TapWorkersHandle _handle;

    private Workers(TapWorkersHandle handle, int rank, int count) => (_handle, Rank, Count) = (handle, rank, count);

    private delegate TapErrorHandle Exchange(TapWorkersHandle workers, void** tensors, long count);

    /// <summary>This process's number, from 0.</summary>
    public int Rank { get; }

    /// <summary>How many processes there are.</summary>
    public int Count { get; }

    /// <summary>
    /// Waits for the processes that <c>RANK</c>, <c>WORLD_SIZE</c>, <c>MASTER_ADDR</c> and <c>MASTER_PORT</c> describe.
    /// </summary>
    /// <param name="timeout">How long to wait for the others, in this and each later call. Default: 10 minutes.</param>
    /// <exception cref="OvBridgeException">A variable is missing or wrong, or the others did not come.</exception>
    public static Workers Join(TimeSpan? timeout = null)
    {
        TimeSpan patience = timeout ?? DefaultTimeout;
        ArgumentOutOfRangeException.ThrowIfLessThan(patience, TimeSpan.FromMilliseconds(1), nameof(timeout));
        int count = Number("WORLD_SIZE", 1, int.MaxValue);
        int rank = Number("RANK", 0, count - 1);
        int port = Variable("MASTER_PORT") is null ? DefaultPort : Number("MASTER_PORT", 1, IPEndPoint.MaxPort);
        string address = Variable("MASTER_ADDR") ?? throw Wrong("MASTER_ADDR", "the address of rank 0");
        IPAddress? loopback = address.Equals("localhost", StringComparison.OrdinalIgnoreCase) ? IPAddress.Loopback
            : IPAddress.TryParse(address, out IPAddress? parsed) && IPAddress.IsLoopback(parsed) ? parsed : null;

        // torchrun hosts the meeting point itself, and keeps it when it restarts the workers.
        bool hosts = rank == 0 && Variable("TORCHELASTIC_USE_AGENT_STORE") != "True";
        var settings = new JsonObject
        {
            ["rank"] = rank,
            ["size"] = count,
            ["address"] = loopback?.ToString() ?? address,
            ["port"] = port,
            ["milliseconds"] = (int)Math.Min(patience.TotalMilliseconds, int.MaxValue),
            ["name"] = $"ovbridge/{Variable("TORCHELASTIC_RESTART_COUNT")}/{Interlocked.Increment(ref s_joins)}",
            ["local"] = loopback is not null,
            ["interface"] = Variable("GLOO_SOCKET_IFNAME")?.Split(',')[0],
            ["listener"] = hosts ? Listen(loopback, port) : null,
        };
        Tap.ovb_tap_workers_join(settings.ToJsonString(), out TapWorkersHandle handle).ThrowIfSet();
        return new(handle, rank, count);
    }

    /// <summary>Gives every worker the parameters and the buffers that the model has on rank 0.</summary>
    public void Broadcast(Module model)
    {
        ArgumentNullException.ThrowIfNull(model);
        Run(Tap.ovb_tap_workers_broadcast, [.. model.parameters(), .. model.buffers()]);
    }

    /// <summary>Replaces each weight's gradient by its mean over the workers. Call it after backward.</summary>
    public void AverageGradients(IEnumerable<Tensor> weights) => Run(Tap.ovb_tap_workers_average_gradients, weights);

    /// <summary>Replaces the values of each tensor, such as a loss, by their mean over the workers.</summary>
    public void Average(params IEnumerable<Tensor> tensors) => Run(Tap.ovb_tap_workers_average, tensors);

    /// <summary>Waits until every worker has come here.</summary>
    public void Barrier() => Tap.ovb_tap_workers_barrier(_handle).ThrowIfSet();

    /// <summary>Closes the connections.</summary>
    public void Dispose() => _handle.Dispose();

    private static string? Variable(string name) =>
        Environment.GetEnvironmentVariable(name)?.Trim() is { Length: > 0 } value ? value : null;

    private static int Number(string name, int least, int most) =>
        int.TryParse(Variable(name), CultureInfo.InvariantCulture, out int value) && value >= least && value <= most
            ? value
            : throw Wrong(name, $"a number from {least} {(most == int.MaxValue ? "up" : $"to {most}")}");

    private static OvBridgeException Wrong(string name, string expected) => new(
        $"Expected the variable {name} to be {expected}, "
        + $"but found {(Variable(name) is { } found ? $"\"{found}\"" : "none")}. "
        + "Set RANK, WORLD_SIZE and MASTER_ADDR for each process, or start them with torchrun --no-python.");

    // libtorch would listen on every interface, also where all workers are on this machine. The socket becomes its own.
    private static int Listen(IPAddress? loopback, int port)
    {
        Socket socket = loopback is null
            ? new(SocketType.Stream, ProtocolType.Tcp)
            : new(loopback.AddressFamily, SocketType.Stream, ProtocolType.Tcp);
        try
        {
            socket.Bind(new IPEndPoint(loopback ?? (Socket.OSSupportsIPv6 ? IPAddress.IPv6Any : IPAddress.Any), port));
        }
        catch (SocketException error)
        {
            socket.Dispose();
            throw new OvBridgeException(
                $"Expected port {port} to be free for the workers to meet at, but found: {error.Message}. "
                + "Choose another with MASTER_PORT.");
        }

        socket.SafeHandle.SetHandleAsInvalid();
        return (int)socket.Handle;
    }

    private void Run(Exchange exchange, IEnumerable<Tensor> given)
    {
        ArgumentNullException.ThrowIfNull(given);
        Tensor[] tensors = [.. given];
        fixed (nint* handles = tensors.Handles())
        {
            exchange(_handle, (void**)handles, tensors.Length).ThrowIfSet();
        }

        GC.KeepAlive(tensors);
    }
}

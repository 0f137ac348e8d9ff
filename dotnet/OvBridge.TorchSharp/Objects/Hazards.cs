using System.Reflection;
using System.Runtime.InteropServices;

namespace OvBridge;

/// <summary>The methods whose effects no trace shows and no guard sees.</summary>
internal static class Hazards
{
    private const string UseTorch = "draw from torch's generator";
    private const string MoveOut = "do that outside the compiled code";

    public static Obstacle? Of(MethodBase callee) => (callee.DeclaringType?.FullName?.Split('`')[0], callee.Name) switch
    {
        ("System.Random", ".ctor" or "get_Shared") when callee.GetParameters().Length == 0 =>
            new("uses System.Random", UseTorch),
        ("System.Security.Cryptography.RandomNumberGenerator", _) or ("System.Guid", "NewGuid") =>
            new("draws random bytes", UseTorch),
        ("System.DateTime" or "System.DateTimeOffset", "get_Now" or "get_UtcNow" or "get_Today")
            or ("System.Environment", "get_TickCount" or "get_TickCount64") =>
            new("reads the clock", "pass the time as a tensor"),
        ("System.IO.File" or "System.IO.FileStream", _) or ("System.Environment", "GetEnvironmentVariable") =>
            new("uses a file or the environment", MoveOut),
        ("System.Threading.Tasks.Parallel" or "System.Linq.ParallelEnumerable", _)
            or ("System.Threading.Tasks.Task" or "System.Threading.Thread", "Run" or "Start")
            or ("System.Threading.Tasks.TaskFactory", "StartNew")
            or ("System.Threading.ThreadPool", "QueueUserWorkItem" or "UnsafeQueueUserWorkItem") =>
            new("starts work on other threads, which a trace cannot see", "do it on the calling thread"),
        (_, "manual_seed" or "set_rng_state" or "set_state") when TorchInternals.Declares(callee) =>
            new("seeds a generator", MoveOut),
        (_, "storage") when TorchInternals.Declares(callee) =>
            new("reaches into a tensor's storage", "use tensor operations instead"),

        // TorchVision calls into TorchSharp's own library, whose ops a trace sees.
        _ when callee.GetCustomAttribute<DllImportAttribute>() is { Value: not "LibTorchSharp" } && Code.IsUsers(callee) =>
            new("calls a native library", MoveOut),
        _ => null,
    };
}

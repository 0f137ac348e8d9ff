using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace OvBridge;

// The functions themselves are generated from ovbridge_tap.h.
internal static partial class Tap
{
    /// <summary>The tap uses libtorch's C++ classes, whose layout holds only within a minor version.</summary>
    private static readonly Version BuiltFor = new(2, 10);

    static Tap() => NativeLibrary.SetDllImportResolver(typeof(Tap).Assembly, Load);

    internal static void RequireLibtorch(Version found)
    {
        if (found.Major != BuiltFor.Major || found.Minor != BuiltFor.Minor)
        {
            throw new OvBridgeException(
                $"Expected libtorch {BuiltFor}, but found {found.ToString(2)}. "
                + $"Use TorchSharp 0.107 with a libtorch {BuiltFor} package.");
        }
    }

    // The tap binds by soname to the core and to libtorch, so both are loaded first.
    private static nint Load(string name, Assembly assembly, DllImportSearchPath? searchPath)
    {
        RequireLibtorch(LoadedLibtorch());
        Native.ovb_version();
        return Native.Load(name, assembly, searchPath);
    }

    internal static unsafe Version LoadedLibtorch()
    {
        RuntimeHelpers.RunClassConstructor(typeof(torch).TypeHandle);
        torch.InitializeDeviceType(DeviceType.CPU);
        if (!NativeLibrary.TryLoad(OperatingSystem.IsWindows() ? "torch_cpu.dll" : "libtorch_cpu.so", out nint library))
        {
            return Version.Parse(torch.__version__); // Another system, which loading the tap will report.
        }

        if (!NativeLibrary.TryGetExport(library, "aoti_torch_abi_version", out nint export))
        {
            throw new OvBridgeException(
                $"Expected libtorch {BuiltFor}, but found an older one that does not tell its version.");
        }

        ulong packed = ((delegate* unmanaged<ulong>)export)();
        return new Version((int)(packed >> 56), (int)(packed >> 48) & 0xff);
    }
}

internal sealed partial class TapErrorHandle
{
    /// <summary>Throws what the core would, or what TorchSharp would for an error of libtorch.</summary>
    public void ThrowIfSet()
    {
        using (this)
        {
            Log.Flush();
            if (IsInvalid)
            {
                return;
            }

            string message = Tap.ovb_tap_error_message(this);
            throw (OvbCode)Tap.ovb_tap_error_code(this) switch
            {
                0 => new ExternalException(message),
                OvbCode.Unsupported => new UnsupportedOpException(message),
                _ => new OvBridgeException(message),
            };
        }
    }
}

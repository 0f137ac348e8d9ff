using System.Reflection;
using System.Runtime.InteropServices;

namespace OvBridge;

// The functions themselves are generated from ovbridge.h.
internal static partial class Native
{
    static Native() => NativeLibrary.SetDllImportResolver(typeof(Native).Assembly, Load);

    /// <summary>Loads a library as .NET would, but explains a failure.</summary>
    public static nint Load(string name, Assembly assembly, DllImportSearchPath? searchPath)
    {
        try
        {
            return NativeLibrary.Load(name, assembly, searchPath);
        }
        catch (Exception cause) when (cause is DllNotFoundException or BadImageFormatException)
        {
            throw new OvBridgeException(
                $"Expected the native library {name} {assembly.GetName().Version?.ToString(3)} for "
                + $"{RuntimeInformation.RuntimeIdentifier}, but found none that loads. Reference the package "
                + $"OvBridge.Runtime for this platform, in that version.\n{cause.Message}",
                cause);
        }
    }
}

using Microsoft.Extensions.Logging;

namespace OvBridge;

/// <summary>What concerns the whole process.</summary>
public static class OpenVino
{
    /// <summary>
    /// Sends messages to the category <c>OvBridge</c>. With null, the default, warnings go to standard error.
    /// </summary>
    public static void UseLogging(ILoggerFactory? factory) => Log.Use(factory);

    /// <summary>The names of the devices that OpenVINO finds, such as <c>CPU</c> and <c>GPU.0</c>.</summary>
    /// <exception cref="OvBridgeException">OpenVINO is missing.</exception>
    public static IReadOnlyList<string> Devices()
    {
        Native.ovb_devices(out string json).ThrowIfSet();
        return CoreJson.Parse<string[]>(json);
    }

    /// <summary>Sets the defaults for whatever is compiled or loaded later, in place of earlier ones.</summary>
    /// <remarks><see cref="Options.Enabled"/> also reaches what is compiled already, unless that has its own.</remarks>
    /// <exception cref="OvBridgeException">A value is not valid. The message says which ones are.</exception>
    public static void Configure(Options options) => Native.ovb_configure(Options.ToJson(options)).ThrowIfSet();
}

namespace OvBridge;

/// <summary>The base of every exception that OvBridge throws. Its message names the cause and the remedy.</summary>
public class OvBridgeException(string message, Exception? innerException = null) : Exception(message, innerException);

/// <summary>Something cannot run on OpenVINO, and may not fall back to TorchSharp.</summary>
public sealed class UnsupportedOpException(string message) : OvBridgeException(message);

internal sealed partial class ErrorHandle
{
    public OvbCode Code => (OvbCode)Native.ovb_error_code(this);

    public string Message => Native.ovb_error_message(this);

    /// <summary>Frees the result of a fallible call, and throws it if it is an error.</summary>
    public void ThrowIfSet()
    {
        using (this)
        {
            Log.Flush();
            if (!IsInvalid)
            {
                throw Code == OvbCode.Unsupported
                    ? new UnsupportedOpException(Message)
                    : new OvBridgeException(Message);
            }
        }
    }
}

using Microsoft.Extensions.Logging;

namespace OvBridge;

/// <summary>Passes the core's messages on to the logger of <see cref="OpenVino.UseLogging"/>.</summary>
internal static partial class Log
{
    private static volatile ILogger? _logger;
    private static unsafe int* _waiting;

    public static void Use(ILoggerFactory? factory) => _logger = factory?.CreateLogger(nameof(OvBridge));

    /// <summary>Writes what this thread's calls into the core have had to say.</summary>
    public static unsafe void Flush()
    {
        if (_waiting is null)
        {
            _waiting = Native.ovb_log_waiting();
        }

        if (*_waiting == 0)
        {
            return;
        }

        using ErrorHandle error = Native.ovb_log_take(out string json);
        foreach (LogMessage message in error.IsInvalid ? CoreJson.Parse<LogMessage[]>(json) : [])
        {
            Write(message.Level switch
            {
                "debug" => LogLevel.Debug,
                "info" => LogLevel.Information,
                _ => LogLevel.Warning,
            }, message.Text);
        }
    }

    public static void Warn(string text) => Write(LogLevel.Warning, text);

    private static void Write(LogLevel level, string text)
    {
        if (_logger is { } logger)
        {
            Write(logger, level, text);
        }
        else if (level == LogLevel.Warning)
        {
            Console.Error.WriteLine(text);
        }
    }

    [LoggerMessage(Message = "{Text}")]
    private static partial void Write(ILogger logger, LogLevel level, string text);
}

internal sealed record LogMessage(string Level, string Text);

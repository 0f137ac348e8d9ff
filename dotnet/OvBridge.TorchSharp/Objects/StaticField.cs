using System.Reflection;

namespace OvBridge;

/// <summary>A static field, and what it held at one time.</summary>
internal sealed class StaticField(FieldInfo info)
{
    public FieldInfo Info => info;

    public object? Value { get; } = Read(info);

    public bool Holds =>
        info.IsInitOnly || (info.FieldType.IsValueType ? Equals(Read(info), Value) : Read(info) == Value);

    public void Restore()
    {
        if (!Holds)
        {
            info.SetValue(null, Value);
        }
    }

    private static object? Read(FieldInfo info)
    {
        try
        {
            return info.GetValue(null);
        }
        catch (Exception error) when (error is TypeInitializationException or TargetInvocationException)
        {
            return null; // Code that gets this far raises the error itself.
        }
    }
}

namespace System.Runtime.CompilerServices;

/// <summary>.NET 8 lacks this attribute. The compiler knows it by its name, wherever it is declared.</summary>
[AttributeUsage(AttributeTargets.Method)]
internal sealed class OverloadResolutionPriorityAttribute(int priority) : Attribute
{
    public int Priority => priority;
}

using System.Reflection;

namespace OvBridge;

/// <summary>A module or a delegate of any arity. <paramref name="entry"/> is the method that a call goes to.</summary>
internal sealed partial class Callable(object target, Delegate entry, Func<object?[], object?> invoke)
{
    private readonly object _gate = new();
    private volatile Type[] _argumentTypes = [];

    public object Target => target;

    public Delegate Entry => entry;

    // Asking a TorchScript module for its name crashes TorchSharp.
    public string Name => target is Module module and not torch.jit.ScriptModule && !module.IsDisposed()
        ? module.GetName()
        : target.GetType().Name.Split('`')[0];

    /// <summary>The user's types that its arguments have held. Their virtual methods are part of its code.</summary>
    public Type[] ArgumentTypes => _argumentTypes;

    /// <summary>Returns whether the arguments bring a new type, so that snapshots have to be taken again.</summary>
    public bool Meet(Arguments arguments)
    {
        Type[] types = [.. arguments.Graph.Nodes.Select(node => node.Value.GetType()).Where(Code.IsUsers)];
        lock (_gate)
        {
            int known = _argumentTypes.Length;
            _argumentTypes = [.. _argumentTypes.Union(types)];
            return _argumentTypes.Length > known;
        }
    }

    public object? Invoke(object?[] values) => invoke(values);

    /// <summary>
    /// The names of the parameters as the user wrote them, which for a module is in its <c>forward</c>.
    /// </summary>
    public string[] ParameterNames()
    {
        ParameterInfo[] parameters = entry.Method.GetParameters()[^(entry.GetType().GenericTypeArguments.Length - 1)..];
        MethodInfo? forward = target.GetType().GetMethods().FirstOrDefault(method => method.Name == "forward"
            && method.GetParameters().Select(other => other.ParameterType)
                .SequenceEqual(parameters.Select(own => own.ParameterType)));
        return [.. (forward?.GetParameters() ?? parameters).Select((parameter, i) => parameter.Name ?? $"input{i}")];
    }
}

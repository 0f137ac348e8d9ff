namespace OvBridge;

/// <summary>One step of training for each call: forward, loss, backward and the optimizer's update.</summary>
/// <remarks>It borrows the model, the optimizer and the workers: disposing it frees only the compiled plans.</remarks>
/// <typeparam name="TResult">What the model returns.</typeparam>
public abstract class TrainingStep<TResult> : IDisposable
{
    private readonly CompiledFunction _function;
    private readonly Updater _updater;

    private protected TrainingStep(Callable body, object model, Updater updater, Options? options)
    {
        (_function, _updater) = (new CompiledFunction(body, options) { IsStep = true }, updater);
        if (model is Module module)
        {
            updater.Workers?.Broadcast(module);
        }
    }

    /// <summary>
    /// What the model returned in the last step, detached. Like the loss, it belongs to that call's dispose scope.
    /// </summary>
    public TResult? Output { get; private set; }

    /// <summary>The norm of the last step's gradients before they were clipped, if they were.</summary>
    public double? GradNorm { get; private set; }

    /// <summary>What has run on OpenVINO so far, and what has not and why.</summary>
    public Report Report() => _function.Report();

    /// <summary>Frees the compiled plans.</summary>
    public void Dispose()
    {
        _function.Dispose();
        GC.SuppressFinalize(this);
    }

    private protected Tensor Take(object?[] batch)
    {
        (Tensor loss, GradNorm) = _updater.Step(mayFuse: _function.IsEnabled, () =>
        {
            (Tensor found, Output) = ((Tensor, TResult))_function.Call(batch)!;
            return found;
        });
        return loss;
    }
}

/// <summary>The end of the code that a step compiles.</summary>
internal static class StepBody
{
    public static (Tensor Loss, TResult Output) Finish<TResult>(TResult output, Tensor loss)
    {
        if (loss is not { IsInvalid: false })
        {
            throw new InvalidOperationException("Expected the loss function to return a tensor, but found none.");
        }

        // A replay has no graph to attach them to, so no step does.
        var graph = new ObjectGraph([(loss, output)], new() { Enters = Blueprint.CanCopy, WithBookkeeping = true });
        object?[] leaves =
        [
            .. graph.Nodes.Select(node =>
                node.Value is Tensor { IsInvalid: false } tensor ? tensor.detach() : node.IsLeaf ? node.Value : null),
        ];
        Recording.Backward(loss);
        return ((Tensor, TResult))new Blueprint(graph).Build(leaves)[0]!;
    }
}

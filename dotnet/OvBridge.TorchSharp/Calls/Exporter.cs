namespace OvBridge;

internal static class Exporter
{
    public static void Export(Callable callable, string path, object?[] examples, Options? options)
    {
        ArgumentException.ThrowIfNullOrEmpty(path);
        Native.ovb_function_create(Options.ToJson(options), "", new(), out FunctionHandle function).ThrowIfSet();
        using (function)
        {
            try
            {
                using (torch.no_grad())
                {
                    Calibrator.Of(callable, options)?.Prepare(function, examples);
                }

                Export(function, callable, Path.GetFullPath(path), examples);
            }
            catch (ObstacleException error)
            {
                throw new UnsupportedOpException(
                    $"Cannot export {callable.Name}: {error.Obstacle.Cause}. Instead, {error.Obstacle.Remedy}.");
            }
        }
    }

    private static void Export(FunctionHandle function, Callable callable, string path, object?[] examples)
    {
        var arguments = new Arguments(examples);
        callable.Meet(arguments);
        var state = new Snapshot(callable, "");
        using TapStateHandle native = state.Native;
        using var undo = new Undo(callable, state);
        using DisposeScope scope = torch.NewDisposeScope();
        using IDisposable noGrad = torch.no_grad();

        // Each example is a copy of its own: one tensor given twice still means two inputs.
        var given = new Inputs(arguments, state);
        Func<IReadOnlyList<Tensor>, Inputs> copier = given.Copier();
        Inputs Copies() => copier([.. given.Tensors.Select(tensor => tensor.detach().clone())]);

        using Recording trace = Recording.Begin(function, callable, Copies(), Role.Export)!;
        try
        {
            trace.Probe();
            trace.Run();
            // A cache that fills once is harmless. A counter is not.
            if (state.HostChange() is not null && ChangesAgain(callable, Copies().Arguments) is { } change)
            {
                trace.Abandon(change);
            }

            trace.Finish();
            using DraftHandle draft = trace.Export(path);
            if (TorchScript.IsWanted(draft))
            {
                TorchScript.Write(draft, trace, callable, Copies());
            }

            Native.ovb_draft_publish(draft).ThrowIfSet();
        }
        finally
        {
            trace.UndoWrites();
        }
    }

    private static Obstacle? ChangesAgain(Callable callable, Arguments arguments)
    {
        var state = new Snapshot(callable, "");
        using TapStateHandle native = state.Native;
        using Recording again = Recording.Begin(null, callable, new Inputs(arguments, state), Role.Export)!;
        try
        {
            again.Run();
            return state.HostChange();
        }
        finally
        {
            again.UndoWrites();
        }
    }
}

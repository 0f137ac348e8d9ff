using System.Runtime.InteropServices;

namespace OvBridge;

/// <summary>Runs a replayed call again, eagerly, for a backward pass that no plan serves.</summary>
internal sealed unsafe class Gradient(
    CompiledFunction function, Snapshot state, Func<IReadOnlyList<Tensor>, Inputs> copier, int inputCount,
    int outputCount)
{
    public void Bind(void* node) => Tap.ovb_tap_gradient_bind(
        node,
        (void*)GCHandle.ToIntPtr(GCHandle.Alloc(this)),
        (delegate* unmanaged<nint, nint, nint*, nint*, nint>)&Recompute,
        (delegate* unmanaged<nint, void>)&Release);

    [UnmanagedCallersOnly]
    private static void Release(nint target) => GCHandle.FromIntPtr(target).Free();

    [UnmanagedCallersOnly]
    private static nint Recompute(nint target, nint cause, nint* inputs, nint* outputs)
    {
        try
        {
            ((Gradient)GCHandle.FromIntPtr(target).Target!).Recompute(Marshal.PtrToStringUTF8(cause), inputs, outputs);
            return 0;
        }
        catch (Exception error)
        {
            return Marshal.StringToCoTaskMemUTF8(error.Message);
        }
    }

    private void Recompute(string? cause, nint* inputs, nint* outputs)
    {
        using DisposeScope scope = torch.NewDisposeScope();
        Tensor[] tensors =
            Array.ConvertAll(new ReadOnlySpan<nint>(inputs, inputCount).ToArray(), Tensor.UnsafeCreateTensor);
        function.NoteEagerBackward(cause);

        // The model may have changed since the call.
        object?[] variables = Array.ConvertAll(state.Variables, slot => slot.Reference);
        Action? forward = state.Holds() ? null : state.Restore();
        try
        {
            Inputs call = copier(tensors);
            object? result = function.Callable.Invoke(call.Arguments.Values);
            _ = new Recipe(call, result, scope, withEffects: false, out Tensor[] results, out _);
            if (results.Length != outputCount)
            {
                throw new InvalidOperationException(
                    $"Expected {outputCount} results, as before, but found {results.Length}.");
            }

            for (int i = 0; i < results.Length; i++)
            {
                outputs[i] = results[i].alias().DetachFromDisposeScope().DecoupleFromNativeHandle();
            }
        }
        finally
        {
            forward?.Invoke();
            foreach ((Slot slot, object? value) in state.Variables.Zip(variables))
            {
                slot.Reference = value;
            }
        }
    }
}

using System.Runtime.InteropServices;
using System.Text.Json.Nodes;

namespace OvBridge;

/// <summary>Writes a draft as TorchScript, by making the call once more under libtorch's tracer.</summary>
internal static unsafe class TorchScript
{
    public static bool IsWanted(DraftHandle draft)
    {
        Native.ovb_draft_json(draft, out string json).ThrowIfSet();
        return (string?)JsonNode.Parse(json)!["extension"] == ".pt";
    }

    public static void Write(DraftHandle draft, Recording recorded, Callable callable, Inputs inputs)
    {
        using TapScriptHandle script = Begin(draft, recorded, callable, inputs);
        object? result = recorded.RunUnrecorded(inputs);
        using DisposeScope scope = torch.NewDisposeScope();
        _ = new Recipe(inputs, result, scope, withEffects: false, out Tensor[] outputs, out _);
        fixed (nint* handles = outputs.Handles())
        {
            Tap.ovb_tap_script_finish(script, (void**)handles, outputs.Length).ThrowIfSet();
        }

        Tap.ovb_tap_script_check(script, recorded.Handle).ThrowIfSet();
        try
        {
            foreach (Recording probe in recorded.Probes)
            {
                Tap.ovb_tap_script_check(script, probe.Handle).ThrowIfSet();
            }
        }
        catch (Exception error) when (error is OvBridgeException or ExternalException)
        {
            throw new UnsupportedOpException(
                $"Cannot export {callable.Name} as TorchScript for sizes that vary: its code reads a size, which "
                + "libtorch's tracer freezes. Instead, reshape with -1, leave out Dynamic, or export it as ONNX or IR."
                + $"\nAt other sizes: {error.Message}");
        }
    }

    private static TapScriptHandle Begin(DraftHandle draft, Recording recorded, Callable callable, Inputs inputs)
    {
        Dictionary<string, Tensor> weights = (callable.Target as Module)?.state_dict() ?? [];
        string names = new JsonArray([.. weights.Keys.Select(name => (JsonNode)name)]).ToJsonString();
        fixed (nint* held = weights.Values.ToArray().Handles())
        fixed (nint* given = inputs.Tensors.Handles())
        {
            Tap.ovb_tap_script_begin(
                draft, recorded.Handle, names, (void**)held, weights.Count, (void**)given, inputs.Tensors.Length,
                out TapScriptHandle script).ThrowIfSet();
            return script;
        }
    }
}

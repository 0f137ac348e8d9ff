using System.Collections;
using System.Runtime.CompilerServices;

namespace OvBridge;

/// <summary>The tensors of one call, and the labels that came with them.</summary>
internal sealed record Sample(Tensor[] Inputs, Tensor[] Labels);

/// <summary>Turns calibration data, as users have it, into tensors like those of a call.</summary>
/// <param name="call">The call's tensors.</param>
/// <param name="names">The name of each.</param>
internal sealed class Samples(Tensor[] call, string[] names)
{
    private static readonly string[] LabelKeys = ["label", "labels", "target", "targets", "y"];

    /// <summary>A batch that is larger than the call's is cut to its size, so that one plan serves both.</summary>
    public IEnumerable<Sample> Of(object? item)
    {
        Tensor[] all = [.. TensorsIn(item)];
        if (all.Length < Math.Max(call.Length, 1))
        {
            throw new OvBridgeException(
                $"Expected each item of Calibration to hold the call's {call.Length} tensors, "
                + $"but found a {item?.GetType().Name ?? "null"} with {all.Length}.");
        }

        if (call.Zip(all).All(pair => pair.Second.ndim + 1 == pair.First.ndim))
        {
            all = Array.ConvertAll(all, tensor => tensor.unsqueeze(0));
        }

        (long rows, long batch) = RowsAndBatch(all);
        for (long start = 0; start == 0 || start + batch <= rows; start += batch)
        {
            Tensor[] parts = Array.ConvertAll(
                all, tensor => rows > batch && tensor.shape is [var first, ..] && first == rows
                    ? tensor.narrow(0, start, batch)
                    : tensor);
            yield return new([.. parts.Zip(call, Adopt)], [.. parts[call.Length..].Select(part => Adopt(part, part))]);
        }
    }

    private static Tensor Adopt(Tensor tensor, Tensor like)
    {
        bool isFloat = like.is_floating_point() && tensor.is_floating_point();
        Tensor copy = isFloat && tensor.shape.SequenceEqual(like.shape)
            ? torch.empty_like(like)
            : torch.empty(tensor.shape, isFloat ? like.dtype : tensor.dtype);
        return copy.copy_(tensor.detach());
    }

    private IEnumerable<Tensor> TensorsIn(object? item) => item switch
    {
        Tensor tensor => [tensor],
        IDictionary named => named.Keys.Cast<object>().OrderBy(Rank).SelectMany(key => TensorsIn(named[key])),
        ITuple tuple => Enumerable.Range(0, tuple.Length).SelectMany(i => TensorsIn(tuple[i])),
        IEnumerable items and not string => items.Cast<object?>().SelectMany(TensorsIn),
        _ => [],
    };

    // Keys that name a parameter come first, in the parameters' order, and labels last.
    private int Rank(object key) => Array.IndexOf(names, key.ToString()) is >= 0 and var position
        ? position
        : names.Length + (LabelKeys.Contains(key.ToString(), StringComparer.OrdinalIgnoreCase) ? 1 : 0);

    // The first size of the inputs and that of the call's, if they differ in nothing else.
    private (long Rows, long Batch) RowsAndBatch(Tensor[] all)
    {
        bool fit = call.Length > 0 && call.Zip(all).All(pair =>
            pair.First.ndim > 0 && pair.Second.ndim > 0 && pair.First.shape[1..].SequenceEqual(pair.Second.shape[1..])
            && pair.First.shape[0] == call[0].shape[0] && pair.Second.shape[0] == all[0].shape[0]);
        return fit && call[0].shape[0] > 0 ? (all[0].shape[0], call[0].shape[0]) : (0, 1);
    }
}

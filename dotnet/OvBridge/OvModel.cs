using System.Buffers;
using System.Numerics.Tensors;

namespace OvBridge;

/// <summary>A model file that OpenVINO has compiled. Any number of threads may run it.</summary>
public sealed unsafe partial class OvModel : IDisposable
{
    private readonly ModelHandle _handle;
    private readonly OvPort[] _inputs;
    private readonly OvPort[] _outputs;
    private volatile bool _isDisposed;

    private OvModel(ModelHandle handle)
    {
        _handle = handle;
        Native.ovb_model_json(handle, out string json).ThrowIfSet();
        ModelDescription description = CoreJson.Parse<ModelDescription>(json);
        _inputs = Array.ConvertAll(description.Inputs, port => new OvPort(port));
        _outputs = Array.ConvertAll(description.Outputs, port => new OvPort(port));
        Metadata = description.Metadata.AsReadOnly();
    }

    /// <summary>The model's inputs, in order.</summary>
    public IReadOnlyList<OvPort> Inputs => _inputs.AsReadOnly();

    /// <summary>The model's outputs, in order.</summary>
    public IReadOnlyList<OvPort> Outputs => _outputs.AsReadOnly();

    /// <summary>The text that was exported with the model, by name.</summary>
    public IReadOnlyDictionary<string, string> Metadata { get; }

    /// <summary>Reads a model file, and makes it ready to run.</summary>
    /// <param name="path">A .xml file with its .bin beside it, a .blob or a .onnx file.</param>
    /// <param name="options">Of these, the device, the precision, the threads and the config apply.</param>
    /// <exception cref="OvBridgeException">A file is missing or damaged, or the device is missing.</exception>
    public static OvModel Load(string path, Options? options = null)
    {
        Native.ovb_model_load(Path.GetFullPath(path), Options.ToJson(options), out ModelHandle handle).ThrowIfSet();
        try
        {
            return new OvModel(handle);
        }
        catch
        {
            handle.Dispose();
            throw;
        }
    }

    /// <summary>Runs a model with one input and one output on the caller's memory, in row-major order.</summary>
    /// <exception cref="OvBridgeException">A span has the wrong type or length, or a value is out of range.</exception>
    public void Run<TInput, TOutput>(ReadOnlySpan<TInput> input, Span<TOutput> output)
        where TInput : unmanaged
        where TOutput : unmanaged
    {
        if (_inputs.Length != 1 || _outputs.Length != 1)
        {
            throw new OvBridgeException(
                "Expected one input and one output to go with spans, "
                + $"but found {_inputs.Length} and {_outputs.Length}. Pass tensors.");
        }
        fixed (TInput* inputData = input)
        fixed (TOutput* outputData = output)
        {
            OvbTensor source = _inputs[0].Describe(inputData, input.Length);
            OvbTensor target = _outputs[0].Describe(outputData, output.Length);
            Native.ovb_model_run(_handle, &source, 1, &target, 1).ThrowIfSet();
        }
    }

    /// <summary>Runs the model on a <see cref="Tensor{T}"/> for each input, in order, with any strides.</summary>
    /// <exception cref="OvBridgeException">An input is missing, or has the wrong type, shape or values.</exception>
    public OvOutputs Run(params ReadOnlySpan<IReadOnlyTensor> inputs)
    {
        if (!Array.TrueForAll(_outputs, port => port.IsStatic))
        {
            return new OvOutputs(_outputs, RunSized(inputs));
        }
        ITensor[] results = Array.ConvertAll(_outputs, port => port.Allocate());
        RunInto(results, inputs);
        return new OvOutputs(_outputs, results);
    }

    /// <summary>Runs the model on a <see cref="Tensor{T}"/> for each input, by name.</summary>
    /// <exception cref="OvBridgeException">An input is missing, or has the wrong type, shape or values.</exception>
    public OvOutputs Run(IReadOnlyDictionary<string, IReadOnlyTensor> inputs) =>
        inputs.Count == _inputs.Length && _inputs.All(port => inputs.ContainsKey(port.Name))
            ? Run(Array.ConvertAll(_inputs, port => inputs[port.Name]))
            : throw Wrong("inputs", _inputs, $"({string.Join(", ", inputs.Keys)})");

    /// <summary>Runs the model into the caller's tensors, which are row-major and have the results' shapes.</summary>
    /// <exception cref="OvBridgeException">A tensor is missing, or has the wrong type, shape or values.</exception>
    public void RunInto(ReadOnlySpan<ITensor> outputs, params ReadOnlySpan<IReadOnlyTensor> inputs)
    {
        using PinnedTensors pinnedInputs = new(inputs, _inputs, "inputs");
        using PinnedTensors pinnedOutputs = new([.. outputs], _outputs, "outputs");
        fixed (OvbTensor* sources = pinnedInputs.Described)
        fixed (OvbTensor* targets = pinnedOutputs.Described)
        {
            Native.ovb_model_run(_handle, sources, inputs.Length, targets, outputs.Length).ThrowIfSet();
        }
    }

    /// <summary>Frees the compiled model, once any runs in progress have ended.</summary>
    public void Dispose()
    {
        _isDisposed = true;
        _handle.Dispose();
    }

    private static OvBridgeException Wrong(string kind, OvPort[] ports, string found) =>
        new($"Expected the {kind} ({string.Join(", ", ports.Select(port => port.Name))}), but found {found}.");

    private ITensor[] RunSized(ReadOnlySpan<IReadOnlyTensor> inputs)
    {
        using PinnedTensors pinned = new(inputs, _inputs, "inputs");
        var results = new ITensor[_outputs.Length];
        fixed (OvbTensor* sources = pinned.Described)
        fixed (OvbTensor* outputs = new OvbTensor[results.Length])
        {
            Native.ovb_model_run_sized(
                _handle, sources, _inputs.Length, outputs, results.Length, out ResultsHandle owner).ThrowIfSet();
            using (owner)
            {
                for (int i = 0; i < results.Length; i++)
                {
                    results[i] = _outputs[i].Allocate(new ReadOnlySpan<long>(outputs[i].Sizes, (int)outputs[i].Rank));
                    long size = results[i].FlattenedLength * _outputs[i].Element.Size;
                    using MemoryHandle pin = _outputs[i].Element.Pin(results[i], out void* target);
                    Buffer.MemoryCopy(outputs[i].Data, target, size, size);
                }
            }
        }
        return results;
    }

    /// <summary>Keeps tensors in place while the core has their addresses.</summary>
    private sealed class PinnedTensors : IDisposable
    {
        private readonly MemoryHandle[] _pins;

        public PinnedTensors(ReadOnlySpan<IReadOnlyTensor> tensors, OvPort[] ports, string kind)
        {
            if (tensors.Length != ports.Length)
            {
                throw Wrong(kind, ports, $"{tensors.Length}");
            }
            _pins = new MemoryHandle[tensors.Length];
            Described = new OvbTensor[tensors.Length];
            for (int i = 0; i < tensors.Length; i++)
            {
                Described[i] = ports[i].Describe(
                    tensors[i] ?? throw new OvBridgeException($"Expected {ports[i]}, but found null."));
            }
            for (int i = 0; i < tensors.Length; i++)
            {
                _pins[i] = Element.Of(tensors[i]).Pin(tensors[i], out Described[i].Data);
            }
        }

        public OvbTensor[] Described { get; }

        public void Dispose() => Array.ForEach(_pins, pin => pin.Dispose());
    }
}

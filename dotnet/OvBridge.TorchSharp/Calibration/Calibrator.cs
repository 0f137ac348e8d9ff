using System.Collections;
using System.Globalization;
using System.Reflection;
using System.Runtime.ExceptionServices;

namespace OvBridge;

/// <summary>Streams <see cref="Options.Calibration"/> through a model, as the core directs.</summary>
internal sealed class Calibrator(Callable callable, Options options, IEnumerable data)
{
    private readonly object _gate = new();
    private bool _isRunning;
    private bool _hasRun;

    /// <summary>Null if the options have no data.</summary>
    public static Calibrator? Of(Callable callable, Options? options)
    {
        if (options?.Metric is { } metric && (options.Calibration is null || ParameterCount(metric) is not (2 or 3)))
        {
            string found = options.Calibration is null ? "no Calibration" : $"{ParameterCount(metric)} parameters";
            throw new OvBridgeException(
                "Expected Metric to take the actual and the expected result of calibration, and perhaps labels, "
                + $"but found {found}.");
        }

        return options?.Calibration is { } data ? new(callable, options, data) : null;
    }

    /// <summary>Calibrates the function if it asks for that. <paramref name="values"/> are the call's.</summary>
    public void Prepare(FunctionHandle function, object?[] values)
    {
        if (Native.ovb_function_wants_calibration(function) == 0
            || (callable.Target is Module { training: true } module && torch.is_grad_enabled()
                && module.parameters().Any(parameter => parameter.requires_grad)))
        {
            return;
        }

        lock (_gate)
        {
            if (_isRunning || Native.ovb_function_wants_calibration(function) == 0)
            {
                return;
            }

            _isRunning = true;
            try
            {
                using CalibrationHandle calibration = Calibrate(values);
                Native.ovb_function_adopt(function, calibration).ThrowIfSet();
                _hasRun = true;
            }
            finally
            {
                _isRunning = false;
            }
        }
    }

    private static int ParameterCount(Delegate metric) => metric.GetType().GetMethod("Invoke")!.GetParameters().Length;

    // An invalid handle if the data can be read only once, and has been.
    private CalibrationHandle Calibrate(object?[] values)
    {
        using DisposeScope scope = torch.NewDisposeScope();
        Rehearsal rehearsal;
        try
        {
            rehearsal = new Rehearsal(callable, options, values);
        }
        catch (ObstacleException error)
        {
            throw new OvBridgeException(
                $"Cannot calibrate {callable.Name}: {error.Obstacle.Cause}. Instead, {error.Obstacle.Remedy}.");
        }

        using (rehearsal)
        {
            var run = new Run(rehearsal, options.Metric, scope);
            return run.Stream(data) || !_hasRun ? run.Finish() : run.Abandon();
        }
    }

    private sealed unsafe class Run
    {
        private readonly Rehearsal _rehearsal;
        private readonly Delegate? _metric;
        private readonly DisposeScope _lasting;
        private readonly CalibrationHandle _handle;
        private readonly List<(Sample Sample, object? Expected)> _kept = [];
        private string _stage = "";

        public Run(Rehearsal rehearsal, Delegate? metric, DisposeScope lasting)
        {
            (_rehearsal, _metric, _lasting) = (rehearsal, metric, lasting);
            Native.ovb_calibration_begin(rehearsal.Function.Handle, out _handle).ThrowIfSet();
        }

        /// <summary>Returns whether there was any data.</summary>
        public bool Stream(IEnumerable data)
        {
            Offer(_rehearsal.Call);
            IEnumerator items = data.GetEnumerator();
            using (items as IDisposable)
            {
                for (bool isFirst = true; ; isFirst = false)
                {
                    using DisposeScope scope = torch.NewDisposeScope();
                    if (!items.MoveNext())
                    {
                        return !isFirst;
                    }

                    if (!_rehearsal.Samples.Of(items.Current).All(Offer))
                    {
                        return true;
                    }
                }
            }
        }

        public CalibrationHandle Abandon()
        {
            _handle.Dispose();
            return new();
        }

        public CalibrationHandle Finish()
        {
            while (true)
            {
                long next;
                Native.ovb_calibration_next(_handle, &next).ThrowIfSet();
                ShowProgress(isLast: next < 0);
                if (next < 0)
                {
                    return _handle;
                }

                using DisposeScope scope = torch.NewDisposeScope();
                Take(_kept[(int)next].Sample, _kept[(int)next].Expected);
            }
        }

        private static OvbTensor[] Describe(Tensor[] tensors)
        {
            var described = new OvbTensor[tensors.Length];
            fixed (nint* handles = tensors.Handles())
            fixed (OvbTensor* first = described)
            {
                Tap.ovb_tap_describe((void**)handles, tensors.Length, first).ThrowIfSet();
            }

            return described;
        }

        // False if the core has had enough.
        private bool Offer(Sample sample)
        {
            long use;
            fixed (OvbTensor* inputs = Describe(sample.Inputs))
            {
                Native.ovb_calibration_offer(_handle, inputs, sample.Inputs.Length, &use).ThrowIfSet();
            }

            if (use == (long)OvbSampleUse.Enough)
            {
                return false;
            }

            ShowProgress(isLast: false);
            object? result = Take(sample, null);
            if (use == (long)OvbSampleUse.Keep)
            {
                bool isCall = ReferenceEquals(sample, _rehearsal.Call);
                _kept.Add((sample, _metric is null || isCall ? null : result));
                Tensor[] kept = [.. sample.Inputs, .. sample.Labels, .. Rehearsal.TensorsIn(_kept[^1].Expected)];
                _lasting.Attach(isCall ? [] : kept);
            }

            return true;
        }

        private object? Take(Sample sample, object? expected)
        {
            while (true)
            {
                object? result = Call(sample);
                double score = expected is null ? 0 : Score(result, expected, sample.Labels);
                Tensor[] tensors = Rehearsal.TensorsIn(result);
                int again;
                fixed (OvbTensor* outputs = Describe(tensors))
                {
                    Native.ovb_calibration_take(
                        _handle, outputs, tensors.Length, expected is null ? null : &score, &again).ThrowIfSet();
                }

                if (again == 0)
                {
                    return result;
                }
            }
        }

        private object? Call(Sample sample)
        {
            try
            {
                return _rehearsal.Run(sample);
            }
            catch (Exception error) when (error is not OvBridgeException && !ReferenceEquals(sample, _rehearsal.Call))
            {
                IEnumerable<string> found = sample.Inputs.Select(x => $"{x.dtype}[{string.Join(", ", x.shape)}]");
                throw new OvBridgeException(
                    $"Expected Calibration to give inputs like the call's, but on {string.Join(", ", found)} the model "
                    + $"threw: {error.Message.Split('\n')[0]}",
                    error);
            }
        }

        private double Score(object? actual, object expected, Tensor[] labels)
        {
            object?[] arguments = (ParameterCount(_metric!), labels) switch
            {
                (2, _) => [actual, expected],
                (_, []) => throw new OvBridgeException(
                    "Expected Calibration to hold the labels that Metric takes, but found none."),
                (_, [var only]) => [actual, expected, only],
                _ => [actual, expected, labels],
            };
            try
            {
                object? score = _metric!.DynamicInvoke(arguments);
                return (score as Tensor)?.ToDouble() ?? Convert.ToDouble(score, CultureInfo.InvariantCulture);
            }
            catch (TargetInvocationException error) when (error.InnerException is { } cause)
            {
                ExceptionDispatchInfo.Throw(cause);
                throw;
            }
        }

        // A terminal gets one line that changes, and anything else a line for each stage.
        private void ShowProgress(bool isLast)
        {
            Native.ovb_calibration_progress(_handle, out string text).ThrowIfSet();
            string stage = text.Split(':')[0];
            if (!Console.IsErrorRedirected)
            {
                Console.Error.Write($"\r\u001b[Kovbridge: {text}{(isLast ? "\n" : "")}");
            }
            else if (stage != _stage)
            {
                Console.Error.WriteLine($"ovbridge: {stage}");
            }

            _stage = stage;
        }
    }
}

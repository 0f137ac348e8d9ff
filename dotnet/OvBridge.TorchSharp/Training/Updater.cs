using System.Runtime.ExceptionServices;
using TorchSharp.Modules;
using Optimizer = TorchSharp.torch.optim.Optimizer;

namespace OvBridge;

/// <summary>
/// Does all of a step but finding the gradients. The core stands in for SGD, Adam and AdamW: it works on the
/// optimizer's own state, and is given its settings and its counts of steps anew each time.
/// </summary>
internal sealed unsafe class Updater
{
    private readonly Optimizer _optimizer;
    private readonly double? _maxGradNorm;

    public Updater(Optimizer optimizer, double? maxGradNorm, Workers? workers)
    {
        ArgumentNullException.ThrowIfNull(optimizer);
        if (maxGradNorm is not (null or >= 0))
        {
            throw new ArgumentOutOfRangeException(nameof(maxGradNorm), maxGradNorm, "Expected a number from 0 up.");
        }

        (_optimizer, _maxGradNorm, Workers) = (optimizer, maxGradNorm, workers);
    }

    public Workers? Workers { get; }

    public (Tensor Loss, double? GradNorm) Step(bool mayFuse, Func<Tensor> findGradients)
    {
        if (_optimizer is LBFGS)
        {
            return StepByClosure(findGradients);
        }

        if (!mayFuse || Describe(out OptimizerState[] states) is not { } updates)
        {
            return (Evaluate(findGradients), ClipAndUpdate());
        }

        fixed (OvbTapUpdate* first = updates)
        {
            Tensor loss;
            Tap.ovb_tap_drop_gradients(first, updates.Length).ThrowIfSet();
            try
            {
                loss = findGradients();
                Workers?.AverageGradients(states.Select(TorchInternals.Weight));
            }
            finally
            {
                Tap.ovb_tap_fill_gradients(first, updates.Length).ThrowIfSet();
            }

            double norm;
            int done;
            Tap.ovb_tap_update_weights(first, updates.Length, _maxGradNorm ?? -1, &norm, &done).ThrowIfSet();
            if (done == 0)
            {
                return (loss, ClipAndUpdate());
            }

            for (int i = 0; i < states.Length; i++)
            {
                CountSteps(states[i], updates[i].HasGradient);
            }

            return (loss, _maxGradNorm is null ? null : norm);
        }
    }

    private static void CountSteps(OptimizerState state, long steps)
    {
        (state as Adam.State)?.step += steps;
        (state as AdamW.State)?.step += steps;
    }

    private static void* HandleOf(Tensor? tensor) => tensor is null ? null : (void*)tensor.Handle;

    // Null where the optimizer's formula is not the core's: TorchSharp's SGD maximizes in its own way.
    private static OvbTapUpdate? Describe(OptimizerOptions options, OptimizerState state) => (options, state) switch
    {
        (SGD.Options { maximize: false } sgd, SGD.State own) => new()
        {
            Settings = new()
            {
                Rule = (long)(sgd.nesterov!.Value && sgd.momentum != 0 ? OvbRule.Nesterov : OvbRule.Sgd),
                WeightDecay = sgd.weight_decay!.Value,
                Momentum = sgd.momentum!.Value,
                Dampening = sgd.dampening!.Value,
            },
            Average = HandleOf(own.momentum_buffer),
            StateCount = sgd.momentum == 0 ? 0 : 1,
        },
        (Adam.Options adam, Adam.State own) => Adaptive(
            OvbRule.Adam, (adam.beta1, adam.beta2, adam.eps, adam.weight_decay, adam.amsgrad, adam.maximize),
            (own.step, own.exp_avg, own.exp_avg_sq, own.max_exp_avg_sq)),
        (AdamW.Options adam, AdamW.State own) => Adaptive(
            OvbRule.Adamw, (adam.beta1, adam.beta2, adam.eps, adam.weight_decay, adam.amsgrad, adam.maximize),
            (own.step, own.exp_avg, own.exp_avg_sq, own.max_exp_avg_sq)),
        _ => null,
    };

    private static OvbTapUpdate Adaptive(
        OvbRule rule,
        (double? Beta1, double? Beta2, double? Epsilon, double? Decay, bool? Amsgrad, bool? Maximize) options,
        (long Steps, Tensor Average, Tensor Squares, Tensor? Largest) state) => new()
        {
            Settings = new()
            {
                Rule = (long)rule,
                Maximize = options.Maximize!.Value ? 1 : 0,
                WeightDecay = options.Decay!.Value,
                Momentum = options.Beta1!.Value,
                Beta2 = options.Beta2!.Value,
                Epsilon = options.Epsilon!.Value,
                Step = state.Steps + 1,
            },
            Average = HandleOf(state.Average),
            Squares = HandleOf(state.Squares),
            LargestSquares = HandleOf(state.Largest),
            StateCount = options.Amsgrad!.Value ? 3 : 2,
        };

    // Null if the optimizer has to run itself, as a subclass does.
    private OvbTapUpdate[]? Describe(out OptimizerState[] states)
    {
        states = [];
        Type type = _optimizer.GetType();
        if (type != typeof(SGD) && type != typeof(Adam) && type != typeof(AdamW))
        {
            return null;
        }

        Optimizer.StateDictionary live = ((OptimizerHelper)_optimizer).state_dict();
        states = [.. live.State];
        var updates = new OvbTapUpdate[states.Length];
        foreach ((OptimizerOptions options, List<int> members) in live.Options.Zip(live.StateIndexRef))
        {
            foreach (int i in members)
            {
                if (Describe(options, states[i]) is not { } update)
                {
                    return null;
                }

                update.Settings.LearningRate = options.LearningRate!.Value;
                update.Weight = HandleOf(states[i].Weight());
                updates[i] = update;
            }
        }

        return updates;
    }

    // libtorch calls the closure, so no exception may leave it.
    private (Tensor, double?) StepByClosure(Func<Tensor> findGradients)
    {
        double? norm = null;
        Exception? failure = null;
        Tensor loss = _optimizer.step(() =>
        {
            try
            {
                Tensor found = Evaluate(findGradients);
                Workers?.Average(found); // It decides by the loss how often to call again.
                norm = Clip();
                return found.alias();
            }
            catch (Exception error)
            {
                failure ??= error;
                _optimizer.zero_grad(); // That ends its search.
                return torch.zeros([]);
            }
        });
        if (failure is not null)
        {
            ExceptionDispatchInfo.Throw(failure);
        }

        return (loss, norm);
    }

    private Tensor Evaluate(Func<Tensor> findGradients)
    {
        _optimizer.zero_grad();
        Tensor loss = findGradients();
        Workers?.AverageGradients(_optimizer.parameters());
        return loss;
    }

    private double? Clip() =>
        _maxGradNorm is { } limit ? torch.nn.utils.clip_grad_norm_(_optimizer.parameters(), limit) : null;

    private double? ClipAndUpdate()
    {
        double? norm = Clip();
        _optimizer.step();
        return norm;
    }
}

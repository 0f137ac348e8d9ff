using System.Reflection;
using Module = TorchSharp.torch.nn.Module;

namespace OvBridge.Tests.Coverage;

/// <summary>Compares a case with eager, whatever the number and the types of its arguments.</summary>
public abstract class CoverageTest : TorchTest
{
    protected static void Check(Case row, Func<IDisposable> enterMode = null)
    {
        object made = row.Make();
        object target = made is Module module ? Randomised(module) : made;
        using IDisposable mode = enterMode?.Invoke();
        Check(target, row.Arguments, row.Gap);
    }

    protected static void Check(object target, Func<object[]> arguments, Gap gap = null)
    {
        using var owned = target as Module;
        switch (gap)
        {
            case Decline decline:
                FallsBack(target, arguments, decline);
                break;
            case FailsInEager failure:
                FailsAlike(target, arguments, failure);
                break;
            default:
                RunsWhollyOnOpenVino(target, arguments);
                break;
        }
    }

    /// <summary>The public static methods of a class that no case calls.</summary>
    protected static IEnumerable<string> LeftOut(Type type, Func<MethodInfo, bool> counts, IEnumerable<Case> cases) =>
        Methods(type, counts).Where(method => !cases.Any(row => row.Calls(method)));

    protected static string[] Methods(Type type, Func<MethodInfo, bool> counts)
    {
        string[] names = [.. type.GetMethods(BindingFlags.Public | BindingFlags.Static)
            .Where(method => counts(method) && !method.IsDefined(typeof(ObsoleteAttribute)))
            .Select(method => method.Name)
            .Distinct()];
        Assert.NotEmpty(names);
        return names;
    }

    protected static bool MakesAModule(MethodInfo method) => method.ReturnType.IsAssignableTo(typeof(Module));

    // New weights and statistics are often all 0 or 1, which would hide a lowering that ignores them.
    protected static TModule Randomised<TModule>(TModule module)
        where TModule : Module
    {
        module.eval();
        if (module is TorchSharp.Modules.GroupNorm norm)
        {
            // TorchSharp leaves these uninitialised.
            norm.weight?.fill_(1);
            norm.bias?.zero_();
        }

        foreach ((string name, Tensor weight) in module.state_dict().Where(entry => entry.Value.is_floating_point()))
        {
            _ = name.EndsWith("running_var") ? weight.uniform_(0.5, 2) : weight.add_(randn_like(weight) / 4);
        }

        return module;
    }

    private static void RunsWhollyOnOpenVino(object target, Func<object[]> arguments)
    {
        using Module fast = Compile(target, Strict);
        WarmUp(fast, () => Call(fast, arguments()));
        Tensor[] Replayed() => Replay(fast, () => Compare(target, fast, arguments()));
        Tensor[][] results = [Replayed(), Replayed(), Replayed()];

        Report report = fast.Report();
        Assert.True(report.FellBack.Count == 0 && report.RanOnOpenVino.Count > 0, report.ToString());
        Assert.True(results.Any(other => results[0].Zip(other).Any(Differ)), "The arguments hardly matter.");
    }

    private static void FallsBack(object target, Func<object[]> arguments, Decline decline)
    {
        using Module strict = Compile(target, Strict);
        Assert.Throws<UnsupportedOpException>(() => WarmUp(strict, () => Call(strict, arguments())));

        using Module fast = Compile(target, Lenient);
        for (int i = 0; i < 6; i++)
        {
            Compare(target, fast, arguments());
        }

        Report report = fast.Report();
        bool named = report.FellBack.Any(row => row.Op == decline.Op && row.Cause.Contains(decline.Cause));
        Assert.True(named, report.ToString());
    }

    private static void FailsAlike(object target, Func<object[]> arguments, FailsInEager failure)
    {
        Exception expected = Assert.ThrowsAny<Exception>(() => Call(target, arguments()));
        Assert.Contains(failure.Message, expected.Message);
        using Module fast = Compile(target, Lenient);
        Assert.Contains(failure.Message, Assert.Throws(expected.GetType(), () => Call(fast, arguments())).Message);
    }

    // Each side gets the same random stream, and its own copy of the arguments to write to.
    private static Tensor[] Compare(object target, Module fast, object[] arguments)
    {
        object[] copies = [.. arguments.Select(argument => argument is Tensor tensor ? tensor.clone() : argument)];
        long seed = randint(int.MaxValue, [1]).item<long>();
        object actual = Seeded(seed, () => Call(fast, arguments));
        Agree(Seeded(seed, () => Call(target, copies)), actual);
        Agree(copies.OfType<Tensor>(), arguments.OfType<Tensor>());
        return Leaves(actual);
    }

    private static bool Differ((Tensor First, Tensor Second) pair) =>
        Largest(pair.First.to(float64) - pair.Second.to(float64)) > 1e-2 * Largest(pair.First.to(float64));

    private static Module Compile(object target, Options options)
    {
        Type type = Signature(target.GetType());
        MethodInfo compile = typeof(Bridge).GetMethods()
            .Single(method => method.Name == "Compile" && method.GetParameters()[0].ParameterType.Name == type.Name);
        return (Module)Invoke(compile.MakeGenericMethod(type.GenericTypeArguments), null, [target, options]);
    }

    private static object Call(object target, object[] arguments) =>
        Invoke(Signature(target.GetType()).GetMethod(target is Module ? "call" : "Invoke"), target, arguments);

    private static object Invoke(MethodInfo method, object target, object[] arguments)
    {
        Array.Resize(ref arguments, method.GetParameters().Length);
        return method.Invoke(target, BindingFlags.DoNotWrapExceptions, null, arguments, null);
    }

    private static Type Signature(Type type) =>
        type.Name.StartsWith("Module`") || type.Name.StartsWith("Func`") ? type : Signature(type.BaseType);
}

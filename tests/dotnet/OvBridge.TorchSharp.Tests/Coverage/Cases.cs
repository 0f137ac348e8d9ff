using System.Runtime.CompilerServices;
using System.Text.RegularExpressions;

namespace OvBridge.Tests.Coverage;

/// <summary>A module or a function, named by its source text, and a way to draw arguments for it.</summary>
/// <remarks>Arguments that are left off the end are null.</remarks>
public sealed record Case(string Name, Func<object> Make, Func<object[]> Arguments, Gap Gap)
{
    public bool Calls(string method) => Regex.IsMatch(Name, $@"\b{method}[(<]");
}

/// <summary>Cases that take the same arguments, written as a collection initializer.</summary>
public sealed class Cases(Func<object[]> arguments) : List<Case>
{
    public void Add(Func<Module> make, Gap gap = null, [CallerArgumentExpression(nameof(make))] string text = null) =>
        Add(new Case(BodyOf(text), make, arguments, gap));

    /// <summary>A module that another calls, in a way that its own <c>forward</c> does not offer.</summary>
    public void Add<TModule>(
        Func<TModule> make,
        Func<TModule, Tensor[], object> call,
        Gap gap = null,
        [CallerArgumentExpression(nameof(make))] string text = null)
        where TModule : Module =>
        Add(new Case(BodyOf(text), () => new Caller<TModule>(make(), call), () => [Tensors()], gap));

    public void Add(Func<torchvision.ITransform> make, [CallerArgumentExpression(nameof(make))] string text = null) =>
        Add(new Case(BodyOf(text), () => new Func<Tensor, Tensor>(make().call), arguments, null));

    public void Add(
        Func<Tensor, object> body, Gap gap = null, [CallerArgumentExpression(nameof(body))] string text = null) =>
        Add(new Case(BodyOf(text), () => body, arguments, gap));

    public void Add(
        Func<Tensor, Tensor, object> body,
        Gap gap = null,
        [CallerArgumentExpression(nameof(body))] string text = null) =>
        Add(new Case(BodyOf(text), () => body, arguments, gap));

    public void Add(
        Func<Tensor, Tensor, Tensor, object> body,
        Gap gap = null,
        [CallerArgumentExpression(nameof(body))] string text = null) =>
        Add(new Case(BodyOf(text), () => body, arguments, gap));

    public static Dictionary<string, Case> ByName(params Cases[] groups) =>
        groups.SelectMany(group => group).ToDictionary(row => row.Name);

    private static string BodyOf(string lambda) => Regex.Replace(lambda.Split("=>", 2)[1].Trim(), @"\s+", " ");

    private Tensor[] Tensors() => [.. arguments().Cast<Tensor>()];

    private sealed class Caller<TModule> : Module<Tensor[], object>
        where TModule : Module
    {
        private readonly TModule _callee;
        private readonly Func<TModule, Tensor[], object> _call;

        public Caller(TModule callee, Func<TModule, Tensor[], object> call)
            : base("Caller")
        {
            (_callee, _call) = (callee, call);
            RegisterComponents();
        }

        public override object forward(Tensor[] input) => _call(_callee, input);
    }
}

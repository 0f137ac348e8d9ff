namespace OvBridge.Tests;

/// <summary>Random programs of views, writes, reductions, branches and declined ops, on changing inputs.</summary>
public sealed class RandomProgramTests : TorchTest
{
    private const int Calls = 20;

    // Each takes two of the program's tensors and gives another. Values stay small integers, so no branch is close.
    private static readonly Func<Tensor, Tensor, Tensor>[] Steps =
    [
        (a, _) => a.t(),
        (a, _) => a.narrow(0, 0, (a.size(0) + 1) / 2),
        (a, _) => a.slice(1, 0, a.size(1), 2),
        (a, _) => a.select(1, -1).unsqueeze(0),
        (a, _) => a.reshape(1, -1),
        (a, _) => a.diagonal().unsqueeze(1),
        (a, _) => a.chunk(2, 1)[^1],
        (a, _) => a.detach(),
        (a, _) => a.contiguous(),
        (a, _) => a.clone(),
        (a, _) => a.add_(1),
        (a, _) => a.neg_(),
        (a, _) => a.clamp_(-3, 3),
        (a, b) => a.sub_(b.max()),
        (a, _) => a.copy_(a.flip(0)),
        (a, _) => a.masked_fill_(a > 1, -2),
        (a, _) => a.index_put_(4, TensorIndex.Single(0)),
        (a, b) => a + b.min(),
        (a, _) => a.sum(0, keepdim: true).clamp(-9, 9),
        (a, _) => a.mm(a.t()).clamp(-5, 5),
        (a, b) => (b.sum() > -40).item<bool>() ? a * 2 : a.add_(3),
        (a, b) => (b.max() > b.min() + 5).item<bool>() ? a.abs() : a.t(),
        (a, _) => a.cumsum(1).clamp(-9, 9),
        (a, _) => a.tril_(),
    ];

    private static readonly Options Declining = Lenient with { DisabledOps = ["aten::cumsum", "aten::tril"] };

    [Fact]
    public void AgreeWithEager() => Check(Enumerable.Range(0, 40));

    [Fact]
    [Trait("Category", "Slow")]
    public void ManyAgreeWithEager() =>
        Check(Enumerable.Range(40, int.Parse(Environment.GetEnvironmentVariable("OVBRIDGE_TEST_PROGRAMS") ?? "500")));

    private static void Check(IEnumerable<int> seeds)
    {
        long replays = 0;
        Assert.All(seeds, seed => replays += Check(seed));
        Assert.InRange(replays, seeds.Count() * Calls / 2, long.MaxValue);
    }

    private static long Check(int seed)
    {
        using DisposeScope scope = NewDisposeScope();
        var random = new Random(seed);
        int length = random.Next(3, 10);
        (int Step, int A, int B)[] program = [.. Enumerable.Range(3, length)
            .Select(known => (random.Next(Steps.Length), random.Next(known), random.Next(known)))];
        int[] returned = [length + 2, random.Next(length + 3)];
        (int Rows, int Columns, int Layout)[] kinds =
            [.. Enumerable.Range(0, 2).Select(_ => (random.Next(1, 5), random.Next(1, 5), random.Next(6)))];

        Func<Tensor, Tensor, Tensor[]> With(Tensor buffer) => (a, b) =>
        {
            List<Tensor> values = [a, b, buffer];
            Array.ForEach(program, line => values.Add(Steps[line.Step](values[line.A], values[line.B])));
            return [.. returned.Select(position => values[position])];
        };

        (Tensor buffer, Tensor eagerBuffer) = (ones(3, 3), ones(3, 3));
        using var fast = Bridge.Compile(With(buffer), Declining);
        for (int call = 0; call < Calls; call++)
        {
            (int rows, int columns, int layout) = kinds[random.Next(4) == 0 ? 1 : 0];
            Tensor start = Seeded((seed * Calls) + call, () => randint(-4, 5, [2, 10, 10], float32));
            Tensor[] Outcome(Func<Tensor, Tensor, Tensor[]> function, Tensor state)
            {
                Tensor memory = start.clone();
                state.clamp_(-9, 9);
                (Tensor a, Tensor b) = Lay(memory, rows, columns, layout);
                Tensor[] results = function(a, b);
                Tensor[] seen = [.. results.Select(result => result.clone())];
                results[0].add_(1); // Shows what the result shares its memory with.
                return [.. seen, results[1], memory, state];
            }

            Agree(Outcome(With(eagerBuffer), eagerBuffer), Outcome(fast.call, buffer));
        }

        return fast.Report().Replays;
    }

    private static (Tensor, Tensor) Lay(Tensor memory, int rows, int columns, int layout)
    {
        Tensor Window(int plane, int start) => memory[plane].narrow(0, start, rows).narrow(1, start, columns);
        Tensor Dense(int plane) => memory[plane].flatten()[..(rows * columns)].view(rows, columns);
        Tensor dense = Dense(0);
        return layout switch
        {
            0 => (dense.clone(), Dense(1).clone()),
            1 => (dense, Dense(1).t()),
            2 => (Window(0, 1), Window(1, 2)),
            3 => (dense, dense),
            4 => (Window(0, 0), Window(0, 1)),
            _ => (dense, dense.t()),
        };
    }
}

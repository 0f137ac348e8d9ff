using System.Diagnostics;
using System.Net;
using System.Net.Sockets;

namespace OvBridge.Tests;

using Model = Module<Tensor, Tensor>;

/// <summary>Each worker is this assembly in a process of its own, on loopback.</summary>
public sealed class WorkerTests : TrainingTest
{
    private const int Steps = 6;
    private static readonly TimeSpan Patience = TimeSpan.FromMinutes(5);

    [Fact]
    public void TwoWorkersGiveTheWeightsOfOneOnTheJoinedBatch()
    {
        DirectoryInfo folder = Directory.CreateTempSubdirectory();
        try
        {
            Assert.All(Launch(2, "train", folder.FullName), worker => Assert.True(worker.Code == 0, worker.Output));
            foreach (string way in (string[])["step", "loop"])
            {
                Model expected = Seeded(0, Dense);
                Train(Loop(expected, optim.Adam(expected.parameters(), 0.05), maxGradNorm: 0.3), 0, 1);
                Model[] found = [.. Enumerable.Range(0, 2).Select(rank => (Model)Dense().load(FileOf(folder.FullName, way, rank)))];
                Agree(expected.parameters(), found[0].parameters());
                Assert.All(found[0].parameters().Zip(found[1].parameters()), pair => Assert.True(pair.First.Equals(pair.Second)));
            }
        }
        finally
        {
            folder.Delete(recursive: true);
        }
    }

    [Fact]
    public void AWorkerThatDiesMakesTheOthersFail()
    {
        (int Code, string Output)[] workers = Launch(3, "die", "");
        Assert.All(workers[..2], worker => Assert.Equal(1, worker.Code));
        Assert.All(workers[..2], worker => Assert.Contains("one has ended or timed out", worker.Output));
    }

    [Theory]
    [InlineData("WORLD_SIZE", null, "WORLD_SIZE to be a number from 1 up, but found none")]
    [InlineData("RANK", "2", "RANK to be a number from 0 to 1, but found \"2\"")]
    [InlineData("MASTER_ADDR", " ", "MASTER_ADDR to be the address of rank 0")]
    [InlineData("RANK", " 0 ", "Choose another with MASTER_PORT")]
    public void AWrongSettingIsNamed(string name, string? value, string expected)
    {
        using var taken = new TcpListener(IPAddress.Loopback, 0);
        taken.Start();
        Dictionary<string, string> variables = Variables(0, 2, ((IPEndPoint)taken.LocalEndpoint).Port);
        variables[name] = value;
        Dictionary<string, string> before = variables.Keys.ToDictionary(key => key, Environment.GetEnvironmentVariable);
        try
        {
            variables.ToList().ForEach(each => Environment.SetEnvironmentVariable(each.Key, each.Value));
            Assert.Contains(expected, Assert.Throws<OvBridgeException>(() => Workers.Join(Patience)).Message);
        }
        finally
        {
            before.ToList().ForEach(each => Environment.SetEnvironmentVariable(each.Key, each.Value));
        }
    }

    internal static int Main(string[] arguments)
    {
        set_num_threads(1);
        try
        {
            using Workers workers = Workers.Join(Patience);
            Model model = Seeded(workers.Rank, Dense);
            using var step = model.CompileStep(
                Loss, optim.Adam(model.parameters(), 0.05), Strict, maxGradNorm: 0.3, workers);
            Train(step.call, workers.Rank, workers.Count);
            AssertOnOpenVino(step.Report(), "aten::tanh_backward");
            if (arguments[0] == "die" && workers.Rank == workers.Count - 1)
            {
                Process.GetCurrentProcess().Kill();
            }

            if (arguments[0] == "die")
            {
                Train(step.call, workers.Rank, workers.Count);
                return 0;
            }

            model.save(FileOf(arguments[1], "step", workers.Rank));
            TrainInOwnLoop(workers).save(FileOf(arguments[1], "loop", workers.Rank));
            CheckExchanges(workers);
            return 0;
        }
        catch (OvBridgeException error)
        {
            Console.Write(error.Message);
            return 1;
        }
    }

    private static Model TrainInOwnLoop(Workers workers)
    {
        Model model = Seeded(workers.Rank, Dense);
        workers.Broadcast(model);
        using var fast = model.Compile(Strict);
        var optimizer = optim.Adam(model.parameters(), 0.05);
        Train(
            (x, target) =>
            {
                optimizer.zero_grad();
                Loss(fast.call(x), target).backward();
                workers.AverageGradients(model.parameters());
                nn.utils.clip_grad_norm_(model.parameters(), 0.3);
                return optimizer.step();
            },
            workers.Rank,
            workers.Count);
        return model;
    }

    private static void CheckExchanges(Workers workers)
    {
        Assert.Contains("same sizes", Assert.Throws<OvBridgeException>(() => workers.Average(ones(workers.Rank + 1))).Message);
        (Tensor used, Tensor unused) = (ones(2, requires_grad: true), ones(2, requires_grad: true));
        used.grad = workers.Rank == 0 ? T(2, 4) : null;
        workers.AverageGradients([used, unused]);
        Agree(T(1, 2), used.grad);
        Assert.Null(unused.grad);
        workers.Barrier();
    }

    private static void Train(Step step, int rank, int count)
    {
        manual_seed(5);
        for (int i = 0; i < Steps; i++)
        {
            step(randn(12, 6).chunk(count)[rank], randint(3, [12]).chunk(count)[rank]);
        }
    }

    private static string FileOf(string folder, string way, int rank) => Path.Combine(folder, $"{way}{rank}.dat");

    private static Dictionary<string, string> Variables(int rank, int count, int port) => new()
    {
        ["RANK"] = $"{rank}",
        ["WORLD_SIZE"] = $"{count}",
        ["MASTER_ADDR"] = "127.0.0.1",
        ["MASTER_PORT"] = $"{port}",
        ["GLOO_SOCKET_IFNAME"] = null,
    };

    private static (int Code, string Output)[] Launch(int count, params string[] arguments)
    {
        // While this socket is bound, the system gives its port to no other, but rank 0 may still listen on it.
        using var holder = new Socket(AddressFamily.InterNetwork, SocketType.Stream, ProtocolType.Tcp);
        holder.SetSocketOption(SocketOptionLevel.Socket, SocketOptionName.ReuseAddress, true);
        holder.Bind(new IPEndPoint(IPAddress.Loopback, 0));
        int port = ((IPEndPoint)holder.LocalEndPoint).Port;
        Process[] workers = [.. Enumerable.Range(0, count).Select(rank =>
        {
            var start = new ProcessStartInfo(Environment.ProcessPath, [typeof(WorkerTests).Assembly.Location, .. arguments])
            {
                RedirectStandardOutput = true,
            };
            Variables(rank, count, port).ToList().ForEach(each => start.Environment[each.Key] = each.Value);
            return Process.Start(start);
        })];
        try
        {
            // Shorter than the workers' own timeout, so that waiting for that counts as a hang.
            Assert.All(workers, worker => Assert.True(worker.WaitForExit(Patience * 0.8)));
            return [.. workers.Select(worker => (worker.ExitCode, worker.StandardOutput.ReadToEnd()))];
        }
        finally
        {
            foreach (Process worker in workers)
            {
                worker.Kill();
                worker.Dispose();
            }
        }
    }
}

// The C# half of benchmarks/run.py: it reads a job as JSON, and prints a line of JSON for each measurement.
using System.Text.Json;
using Benchmarks;
using static TorchSharp.torch;

var json = new JsonSerializerOptions { PropertyNamingPolicy = JsonNamingPolicy.SnakeCaseLower };
Job job = JsonSerializer.Deserialize<Job>(Console.OpenStandardInput(), json)!;
Peer.UseLibrary(job.Openvino);
using var noGrad = no_grad();
foreach (string name in job.Cases)
{
    using var scope = NewDisposeScope();
    random.manual_seed(0);
    foreach (Row row in Cases.Measure(name, job))
    {
        Console.WriteLine(JsonSerializer.Serialize(row, json));
    }
}

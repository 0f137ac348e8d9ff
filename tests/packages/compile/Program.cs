using OvBridge;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

random.manual_seed(0);
using var model = Sequential(Linear(4, 16), ReLU(), Linear(16, 3));
model.eval();
using var noGrad = no_grad();
using var fast = model.Compile(new() { Fallback = false });
for (int call = 0; call < 3; call++)
{
    fast.call(randn(1, 4));
}
model.Export(args[0], randn(1, 4));

Tensor x = tensor([1f, -2f, 3f, -4f], [1, 4]);
long replays = fast.Report().Replays;
Console.WriteLine(System.Text.Json.JsonSerializer.Serialize(new
{
    eager = model.call(x).data<float>().ToArray(),
    output = fast.call(x).data<float>().ToArray(),
    replays = fast.Report().Replays - replays,
    maps = File.ReadAllText("/proc/self/maps"),
}));

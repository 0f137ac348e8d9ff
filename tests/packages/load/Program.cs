using OvBridge;

using var model = OvModel.Load(args[0]);
var output = new float[3];
model.Run<float, float>([1f, -2f, 3f, -4f], output);
Console.WriteLine(System.Text.Json.JsonSerializer.Serialize(new
{
    output,
    devices = OpenVino.Devices(),
    maps = File.ReadAllText("/proc/self/maps"),
}));

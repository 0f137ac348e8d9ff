namespace OvBridge.Tests;

/// <summary>Small IR files in a folder of their own, written without OvBridge.</summary>
internal sealed class IrFiles : IDisposable
{
    public string Folder { get; } = Directory.CreateTempSubdirectory("ovbridge ü ").FullName;

    /// <summary><c>y = x + x</c></summary>
    public string Doubling(string shape, string type = "f32") => Save(
        Input(0, "x", shape, type) + Binary(1, "Add", "y") + Result(2),
        Edge(0, 1, 0) + Edge(0, 1, 1) + Edge(1, 2, 0));

    /// <summary><c>sum = a + b</c> and <c>difference = a - b</c></summary>
    public string SumAndDifference(string shape) => Save(
        Input(0, "a", shape, "f32") + Input(1, "b", shape, "f32")
        + Binary(2, "Add", "sum") + Binary(3, "Subtract", "difference") + Result(4) + Result(5),
        Edge(0, 2, 0) + Edge(1, 2, 1) + Edge(0, 3, 0) + Edge(1, 3, 1) + Edge(2, 4, 0) + Edge(3, 5, 0));

    public void Dispose() => Directory.Delete(Folder, recursive: true);

    private string Save(string layers, string edges)
    {
        string path = Path.Combine(Folder, "model.xml");
        File.WriteAllText(path, $"<net name='test' version='11'><layers>{layers}</layers><edges>{edges}</edges></net>");
        return path;
    }

    private static string Layer(int id, string type, string body) =>
        $"<layer id='{id}' name='{id}' type='{type}' version='opset1'>{body}</layer>";

    private static string Output(string name) =>
        $"<output><port id='2' precision='UNSPECIFIED' names='{name}'/></output>";

    private static string Input(int id, string name, string shape, string type) =>
        Layer(id, "Parameter", $"<data shape='{shape}' element_type='{type}'/>{Output(name)}");

    private static string Binary(int id, string type, string name) =>
        Layer(id, type, $"<input><port id='0'/><port id='1'/></input>{Output(name)}");

    private static string Result(int id) => Layer(id, "Result", "<input><port id='0'/></input>");

    private static string Edge(int from, int to, int port) =>
        $"<edge from-layer='{from}' from-port='2' to-layer='{to}' to-port='{port}'/>";
}

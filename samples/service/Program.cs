// Serves a model file that has one float32 input of a fixed shape and one such output. It needs no libtorch.
//
//   Service --model digits.xml --urls http://127.0.0.1:5000
//   curl --json '{"values": [0, 0.5, ...]}' http://127.0.0.1:5000/predict
using OvBridge;

WebApplicationBuilder builder = WebApplication.CreateSlimBuilder(args);
if (builder.Configuration["model"] is not { } path)
{
    Console.Error.WriteLine("Usage: Service --model model.xml [--urls http://127.0.0.1:5000]");
    return 2;
}

// One model serves all requests. The host disposes it when the last of them has ended.
builder.Services.AddSingleton(_ => OvModel.Load(path, new() { OptimizeFor = Goal.Throughput }));
WebApplication app = builder.Build();
OpenVino.UseLogging(app.Services.GetRequiredService<ILoggerFactory>());

// Compiling here keeps the first request from waiting for it.
OvModel model = app.Services.GetRequiredService<OvModel>();
long outputLength = model.Outputs.Single().Shape!.Aggregate(1L, (product, size) => product * size);

app.MapGet("/model", () => new { Input = model.Inputs[0].ToString(), Output = model.Outputs[0].ToString() });

// The token stops the inference if the client goes away.
app.MapPost("/predict", async (Numbers request, CancellationToken aborted) =>
{
    float[] output = new float[outputLength];
    try
    {
        await model.RunAsync<float, float>(request.Values, output, aborted);
        return Results.Ok(new Numbers(output));
    }
    catch (OvBridgeException refusal)
    {
        return Results.Problem(refusal.Message, statusCode: StatusCodes.Status400BadRequest);
    }
});

await app.RunAsync();
return 0;

internal sealed record Numbers(float[] Values);

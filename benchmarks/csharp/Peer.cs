using System.Runtime.InteropServices;

namespace Benchmarks;

/// <summary>Runs the IR of OpenVINO's own converter straight on OpenVINO's C API, as peer.py does.</summary>
internal sealed unsafe partial class Peer : IDisposable
{
    private const string Library = "openvino_c";

    private readonly nint _core;
    private readonly nint _model;
    private readonly nint _request;

    public Peer(string path, ReadOnlySpan<byte> input, string arithmetic = "f32")
    {
        Check(ov_core_create(out _core));
        Check(ov_core_compile_model_from_file(
            _core, path, "CPU", 4, out _model, "INFERENCE_PRECISION_HINT", arithmetic, "PERFORMANCE_HINT", "LATENCY"));
        Check(ov_compiled_model_create_infer_request(_model, out _request));
        Check(ov_infer_request_get_input_tensor(_request, out nint tensor));
        Check(ov_tensor_get_byte_size(tensor, out nint size));
        Check(ov_tensor_data(tensor, out void* data));
        input.CopyTo(new Span<byte>(data, (int)size));
        ov_tensor_free(tensor);
    }

    /// <summary>Says where OpenVINO's C library is. It is loaded on first use.</summary>
    public static void UseLibrary(string path) =>
        NativeLibrary.SetDllImportResolver(typeof(Peer).Assembly, (_, _, _) => NativeLibrary.Load(path));

    public void Infer() => Check(ov_infer_request_infer(_request));

    public void Dispose()
    {
        ov_infer_request_free(_request);
        ov_compiled_model_free(_model);
        ov_core_free(_core);
    }

    private static void Check(int status)
    {
        if (status != 0)
        {
            throw new InvalidOperationException(Marshal.PtrToStringUTF8(ov_get_last_err_msg()));
        }
    }

    [LibraryImport(Library)] private static partial int ov_core_create(out nint core);

    [LibraryImport(Library, StringMarshalling = StringMarshalling.Utf8)]
    private static partial int ov_core_compile_model_from_file(
        nint core, string path, string device, nint count, out nint model,
        string key1, string value1, string key2, string value2);

    [LibraryImport(Library)] private static partial int ov_compiled_model_create_infer_request(nint model, out nint request);
    [LibraryImport(Library)] private static partial int ov_infer_request_get_input_tensor(nint request, out nint tensor);
    [LibraryImport(Library)] private static partial int ov_infer_request_infer(nint request);
    [LibraryImport(Library)] private static partial int ov_tensor_data(nint tensor, out void* data);
    [LibraryImport(Library)] private static partial int ov_tensor_get_byte_size(nint tensor, out nint size);
    [LibraryImport(Library)] private static partial void ov_tensor_free(nint tensor);
    [LibraryImport(Library)] private static partial void ov_infer_request_free(nint request);
    [LibraryImport(Library)] private static partial void ov_compiled_model_free(nint model);
    [LibraryImport(Library)] private static partial void ov_core_free(nint core);
    [LibraryImport(Library)] private static partial nint ov_get_last_err_msg();
}

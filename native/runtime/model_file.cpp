#include "runtime/model_file.h"

#include "base/error.h"
#include "runtime/blob.h"
#include "runtime/cache.h"
#include "write/format.h"
#include "write/onnx/files.h"

namespace ovb::runtime {
namespace {

// For the steps that know nothing of the path.
template <class Step>
auto naming(const std::filesystem::path& path, const Step& step) try {
  return step();
} catch (const Error& error) {
  throw Error(error.code(), text("Cannot load ", path.string(), ". ", error.what()));
}

ModelFile open_onnx(const std::filesystem::path& path, const Options& options) {
  const write::Ir ir = write::onnx::load(path);
  if (!reads_onnx())
    throw Error(
        OVB_CODE_ENVIRONMENT,
        "Expected OpenVINO's ONNX front end, libopenvino_onnx_frontend, but found none. Install PyPI's `openvino` "
        "or conda-forge's libopenvino-onnx-frontend, or export the model as .xml.");
  return {std::make_shared<const Model>(ir, options), ir.notes};
}

}  // namespace

bool reads_onnx() {
  const Activity activity;
  const std::string probe = write::onnx::smallest_model();
  ov::Model* model = nullptr;
  api().core_read_model_from_memory_buffer(api().core, probe.data(), probe.size(), nullptr, &model);
  return Handle<ov::Model>(model) != nullptr;
}

ModelFile open_ir(write::Ir ir, const Options& options) {
  return {compile_or_import(ir, options), ir.notes, std::move(ir)};
}

ModelFile open_blob(const Bytes& bytes, const Options& options) {
  const Blob blob = from_blob(bytes, options);
  return {.model = blob.model, .notes = write::parse_notes(blob.notes), .blob = bytes};
}

ModelFile open_model(const std::filesystem::path& path, const Options& options) {
  const std::optional<write::Format> format = write::format_of(path);
  if (format == write::Format::torchscript)
    throw Error(OVB_CODE_FILE, text("Expected a .xml, .onnx or .blob file, but found ", path.string(),
                                    ", which only libtorch runs. Export the model in one of those formats."));
  if (format == write::Format::blob) {
    const Bytes bytes = write::read_file(path, "a model");
    return naming(path, [&] { return open_blob(bytes, options); });
  }
  if (format == write::Format::onnx) return naming(path, [&] { return open_onnx(path, options); });
  write::Ir ir = write::load_ir(path);
  return naming(path, [&] { return open_ir(std::move(ir), options); });
}

}  // namespace ovb::runtime

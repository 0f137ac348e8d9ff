#include "runtime/model_file.h"

#include <set>

#include "base/error.h"
#include "base/platform.h"
#include "runtime/blob.h"
#include "runtime/cache.h"
#include "write/format.h"
#include "write/onnx/files.h"

namespace ovb::runtime {
namespace {

constexpr std::string_view kOnnxFrontEnd = "openvino_onnx_frontend";

// For the steps that know nothing of the path.
template <class Step>
auto naming(const std::filesystem::path& path, const Step& step) try {
  return step();
} catch (const Error& error) {
  throw Error(error.code(), text("Cannot load ", path.string(), ". ", error.what()));
}

ModelFile open_onnx(const std::filesystem::path& path, const Options& options) {
  const write::Ir ir = write::onnx::load(path);
  if (const auto obstacle = onnx_obstacle()) throw Error(OVB_CODE_ENVIRONMENT, *obstacle);
  return {std::make_shared<const Model>(ir, options), ir.notes};
}

// "35.1.0" for libprotobuf-lite.so.35.1.0, and nothing for another library.
std::string protobuf_version(const std::filesystem::path& library) {
  const std::string name = library.filename().string();
  for (const std::string_view start : {"libprotobuf.so.", "libprotobuf-lite.so."})
    if (name.starts_with(start)) return name.substr(start.size());
  return "";
}

// Two shared builds of protobuf get one set of parser tables from the loader, so whichever comes second crashes.
std::optional<std::filesystem::path> clashing_protobuf() {
  std::set<std::string> own = {""};
  bool has_front_end = false;
  std::error_code ignored;
  for (const auto& file :
       std::filesystem::directory_iterator(std::filesystem::path(api().path).parent_path(), ignored)) {
    own.insert(protobuf_version(file));
    has_front_end |= file.path().filename().string().starts_with(platform::library_file_name(kOnnxFrontEnd));
  }
  if (!has_front_end || own.size() == 1) return std::nullopt;  // PyPI's has a private one.
  for (const std::filesystem::path& library : platform::libraries_at_hand())
    if (!own.contains(protobuf_version(library))) return library.lexically_normal();
  return std::nullopt;
}

}  // namespace

std::optional<std::string> onnx_obstacle() {
  if (const auto other = clashing_protobuf())
    return text("Expected no other protobuf than that of the ONNX front end beside ", api().path, ", but found ",
                other->string(),
                ", and the two would crash the process. Run a program from OpenVINO's own environment, install "
                "PyPI's `openvino`, or export the model as .xml.");
  const Activity activity;
  const std::string probe = write::onnx::smallest_model();
  ov::Model* model = nullptr;
  api().core_read_model_from_memory_buffer(api().core, probe.data(), probe.size(), nullptr, &model);
  if (Handle<ov::Model>(model) != nullptr) return std::nullopt;
  return text("Expected OpenVINO's ONNX front end, ", platform::library_file_name(kOnnxFrontEnd),
              ", but found none. Install PyPI's `openvino` or conda-forge's libopenvino-onnx-frontend, or export the "
              "model as .xml.");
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

#include "runtime/model_file.h"

#include "base/error.h"
#include "runtime/blob.h"
#include "runtime/cache.h"
#include "write/format.h"

namespace ovb::runtime {
namespace {

// For the steps that know nothing of the path.
template <class Step>
auto naming(const std::filesystem::path& path, const Step& step) try {
  return step();
} catch (const Error& error) {
  throw Error(error.code(), text("Cannot load ", path.string(), ". ", error.what()));
}

}  // namespace

std::pair<std::shared_ptr<const Model>, write::Notes> open_model(const std::filesystem::path& path,
                                                                 const Options& options) {
  const std::optional<write::Format> format = write::format_of(path);
  if (format == write::Format::torchscript)
    throw Error(OVB_CODE_FILE, text("Expected a .xml, .onnx or .blob file, but found ", path.string(),
                                    ", which only libtorch runs. Export the model in one of those formats."));
  if (format == write::Format::blob) {
    const Bytes bytes = write::read_file(path, "a model");
    return naming(path, [&] {
      const Blob blob = from_blob(bytes, options);
      return std::pair(blob.model, write::parse_notes(blob.notes));
    });
  }
  const write::Ir ir = write::load_ir(path);
  return {naming(path, [&] { return compile_or_import(ir, options); }), ir.notes};
}

}  // namespace ovb::runtime

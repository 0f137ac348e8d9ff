// The readers of files. Each stops short of OpenVINO's own parsers, which are not ours to fuzz.
#include "write/onnx/files.h"

#include <fstream>

#include "base/error.h"
#include "host.h"
#include "run/npy.h"
#include "runtime/cache.h"
#include "target.h"
#include "write/container.h"

namespace ovb::test {
namespace {

namespace fs = std::filesystem;

template <class Refusal = Error, class Read>
bool succeeds(const Read& read) try {
  read();
  return true;
} catch (const Refusal&) {
  return false;
}

fs::path saved(const std::string& contents, const fs::path& name) {
  const fs::path path = scratch_folder() / name;
  fs::remove(path);  // Some file systems flush a file that is truncated.
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

std::string contents_of(const fs::path& path) { return std::string(write::text_of(write::read_file(path, "a seed"))); }

fs::path exported(const char* name) {
  const fs::path path = scratch_folder() / name;
  if (!fs::exists(path)) Host(R"({"metadata": {"labels": "cat\ndog"}})").export_to(ramp(4, -1), path);
  return path;
}

// A checksum would stop every mutation, so the input is the header, and is sealed with a real payload.
Bytes resealed(const std::string& header, const std::string& original) {
  return write::seal(header, write::bytes_of(write::unseal(write::bytes_of(original)).payload));
}

const std::string& real_blob() {
  static const std::string blob = contents_of(exported("real.blob"));
  return blob;
}

std::string header_of(const std::string& sealed) { return std::string(write::unseal(write::bytes_of(sealed)).header); }

bool is_described(ovb_error* error, ovb_model* const& model) {
  const OwnedModel owner(model);
  if (const int32_t code = code_of(error); code != 0) {
    expect(code != OVB_CODE_INTERNAL);
    return false;
  }
  char* json = nullptr;
  expect_success(ovb_model_json(model, &json));
  return !take(json).empty();
}

bool accepts_blob(const std::string& header) {
  // The last of two equal keys counts. Properties go to OpenVINO, and each new set of them costs a core.
  const std::string whole = header.substr(0, header.rfind('}')) + R"(, "properties": {}})";
  const fs::path path = saved(std::string(write::text_of(resealed(whole, real_blob()))), "fuzzed.blob");
  ovb_model* model = nullptr;
  return is_described(ovb_model_load(path.c_str(), "", &model), model);
}

const std::string& real_packed_model() {
  static const std::string packed = [] {
    void* data = nullptr;
    int64_t size = 0;
    ovb_bytes* bytes = nullptr;
    expect_success(ovb_model_pack(load(exported("model.xml")).get(), &data, &size, &bytes));
    const Owned<ovb_bytes, ovb_bytes_free> owner(bytes);
    return std::string(static_cast<const char*>(data), static_cast<size_t>(size));
  }();
  return packed;
}

std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

// The input is the line of facts. The XML that follows it goes to OpenVINO.
bool accepts_packed(const std::string& facts) {
  const std::string header = header_of(real_packed_model());
  const Bytes packed = resealed(first_line(facts) + header.substr(header.find('\n')), real_packed_model());
  ovb_model* model = nullptr;
  return is_described(ovb_model_unpack(packed.data(), static_cast<int64_t>(packed.size()), "", &model), model);
}

bool accepts_cache_entry(const std::string& entry) {
  Options options;
  options.cache_dir = scratch_folder();
  static const runtime::CacheKey key("fuzzed", options);
  fs::create_directory(scratch_folder() / "ovbridge-cache");
  saved(entry, fs::path("ovbridge-cache") / key.file_name());
  return runtime::cache_get(options, key).has_value();
}

Seeds notes_seeds() {
  return {write::to_json({}), write::to_json({.limits = {{"ids", {0, 9}, {{0, {1, 64}, "s0"}}}, {"x"}},
                                              .checks = {"an index is out of range"},
                                              .metadata = {{"labels", "é"}}})};
}

Seeds npy_seeds() {
  const Floats values = ramp(6, 0);
  const fs::path path = scratch_folder() / "seed.npy";
  run::write_npy(path, row_major(DType::f32, Ints{2, 3}, describe(values).data));
  const std::string header = R"({"shape": (2,), "fortran_order": True, "descr": ">i2"})";
  return {contents_of(path),
          text("\x93NUMPY\2", '\0', static_cast<char>(header.size()), '\0', '\0', '\0', header, "abcd")};
}

bool accepts_npy(const std::string& file) {
  run::Array array;
  if (!succeeds<std::runtime_error>([&] { array = run::read_npy(saved(file, "fuzzed.npy")); })) return false;
  expect(copy_of(array.tensor).size() == array.memory.size());
  return true;
}

bool accepts_ir(const std::string& xml) {
  exported("model.xml");  // Its weights stay.
  return succeeds([&] { write::load_ir(saved(xml, "model.xml")); });
}

}  // namespace

Targets file_targets() {
  return {
      {"blob", {[] { return Seeds{header_of(real_blob())}; }, accepts_blob}},
      {"cache",
       {[] { return Seeds{std::string(write::text_of(write::seal("{}", write::bytes_of("a value"))))}; },
        accepts_cache_entry}},
      {"ir", {[] { return Seeds{contents_of(exported("model.xml"))}; }, accepts_ir}},
      {"notes", {notes_seeds, [](const std::string& json) { return succeeds([&] { write::parse_notes(json); }); }}},
      {"npy", {npy_seeds, accepts_npy}},
      {"onnx",
       {[] { return Seeds{contents_of(exported("model.onnx"))}; },
        [](const std::string& file) { return succeeds([&] { write::onnx::load(saved(file, "fuzzed.onnx")); }); }}},
      {"packed", {[] { return Seeds{first_line(header_of(real_packed_model()))}; }, accepts_packed}},
  };
}

}  // namespace ovb::test

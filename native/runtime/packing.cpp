#include "runtime/packing.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "runtime/blob.h"
#include "write/container.h"

namespace ovb::runtime {
namespace {

// The header of packed IR is this, a line of JSON, and the XML. That of a blob is JSON from its start.
constexpr std::string_view kIr = "IR";

write::Ir read_ir(const write::Contents& contents) try {
  const std::string_view header = contents.header.substr(kIr.size());
  const size_t line = std::min(header.find('\n'), header.size());
  const auto facts = nlohmann::json::parse(header.substr(0, line));
  write::Ir ir{std::string(header.substr(std::min(line + 1, header.size()))), Bytes(contents.payload.size())};
  std::ranges::copy(contents.payload, ir.weights.as<char>().begin());
  if (!facts.at("grain").is_null()) ir.grain = facts.at("grain");
  ir.notes = write::parse_notes(facts.at("notes").get<std::string>());
  return ir;
} catch (const nlohmann::json::exception& error) {
  throw Error(OVB_CODE_FILE, text("Expected a packed model, but found a damaged one (", error.what(), ")."));
}

}  // namespace

Bytes pack(const ModelFile& file) {
  if (file.blob.size() > 0) return file.blob;
  const std::string notes = write::to_json(file.notes);
  if (!file.ir) return to_blob(*file.model, notes, std::filesystem::temp_directory_path());
  const nlohmann::json facts = {{"grain", file.ir->grain}, {"notes", notes}};
  return write::seal(text(kIr, facts.dump(), "\n", file.ir->xml), file.ir->weights);
}

ModelFile unpack(const Bytes& packed, const Options& options) {
  const write::Contents contents = write::unseal(packed);
  if (contents.header.starts_with(kIr)) return open_ir(read_ir(contents), options);
  const Bytes own(packed.size());
  std::copy_n(packed.data(), packed.size(), own.data());
  return open_blob(own, options);
}

}  // namespace ovb::runtime

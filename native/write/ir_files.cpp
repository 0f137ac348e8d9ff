// IR as a pair of files, with what ovbridge adds to them.
#include <xxhash.h>

#include <array>
#include <cmath>
#include <iomanip>
#include <map>
#include <pugixml.hpp>

#include "base/error.h"
#include "write/ir.h"
#include "write/leftovers.h"

namespace ovb::write {
namespace {

namespace fs = std::filesystem;

// The notes go into rt_info, which OpenVINO's tools keep. Those tools drop the rest, as they must when they change
// the model.
constexpr const char* kNotes = "ovbridge_notes";
constexpr const char* kDigest = "ovbridge_weights_digest";
constexpr const char* kGrain = "ovbridge_grain";
constexpr const char* kChecks = "ovbridge_checks";

constexpr int kMaxNesting = 64;  // OpenVINO reads nested elements by recursion.

bool is_shallow(pugi::xml_document& document) {
  struct : pugi::xml_tree_walker {
    bool for_each(pugi::xml_node& /*node*/) override { return depth() < kMaxNesting; }
  } walker;
  return document.traverse(walker);
}

// pugixml tells of a failed allocation only by its results.
void require_memory(bool succeeded) {
  if (!succeeded) throw std::bad_alloc();
}

fs::path weights_path(fs::path path) { return path.replace_extension(".bin"); }

std::string digest_of(const Bytes& weights) { return text(std::hex, XXH3_64bits(weights.data(), weights.size())); }

std::string xml_of(const pugi::xml_document& document) {
  std::ostringstream xml;
  document.save(xml);
  require_memory(xml.good());
  return std::move(xml).str();
}

// Other applications must see only the model's own outputs. They skip the layers that lead to no Result.
void hide_checks(pugi::xml_node net, size_t count) {
  if (count == 0) return;
  pugi::xml_node hidden = net.append_child(kChecks);
  const pugi::xpath_node_set results = net.select_nodes("layers/layer[@type='Result']");
  std::map<std::string_view, pugi::xml_node> edges;
  for (const pugi::xml_node edge : net.child("edges")) edges[edge.attribute("to-layer").value()] = edge;
  for (size_t i = results.size() - count; i < results.size(); ++i) {
    const pugi::xml_node result = results[i].node();
    hidden.append_move(result);
    hidden.append_move(edges.at(result.attribute("id").value()));
  }
}

// Gives how many there are.
size_t restore_checks(pugi::xml_node net) {
  const pugi::xml_node hidden = net.child(kChecks);
  size_t count = 0;
  for (; net.child("layers").append_move(hidden.child("layer")); ++count)
    net.child("edges").append_move(hidden.child("edge"));
  return count;
}

// The size of the weights that the constants need, or nothing if there are no constants.
std::optional<double> weights_needed(pugi::xml_node net) {
  std::optional<double> needed;
  for (const pugi::xpath_node& found : net.select_nodes("layers/layer[@type='Const']/data")) {
    const pugi::xml_node data = found.node();
    needed = std::max(needed.value_or(0), data.attribute("offset").as_double() + data.attribute("size").as_double());
  }
  return needed;
}

Bytes load_weights(pugi::xml_node net, const fs::path& path) {
  const fs::path bin = weights_path(path);
  const std::optional<double> needed = weights_needed(net);
  if (std::error_code ignored; !needed && !fs::exists(bin, ignored)) return {};
  const Bytes weights = read_file(bin, "the model's weights");
  if (static_cast<double>(weights.size()) < needed.value_or(0))
    throw Error(OVB_CODE_FILE, text("Expected at least ", std::fixed, std::setprecision(0), needed.value_or(0),
                                    " bytes of weights in ", bin.string(), ", but found ", weights.size(),
                                    ". Copy or export the model again."));
  if (const pugi::xml_attribute digest = net.attribute(kDigest); digest && digest_of(weights) != digest.value())
    throw Error(OVB_CODE_FILE,
                text("Expected the weights that were exported with ", path.string(), ", but found others in ",
                     bin.string(), ". Copy both files, or export the model again."));
  return weights;
}

}  // namespace

void save_ir(const Ir& ir, const Draft& draft) {
  pugi::xml_document document;
  require_memory(document.load_buffer(ir.xml.data(), ir.xml.size()));
  pugi::xml_node net = document.child("net");
  require_memory(net.append_attribute(kDigest).set_value(digest_of(ir.weights).c_str()));
  if (std::isfinite(ir.grain)) net.append_attribute(kGrain) = std::round(ir.grain);
  require_memory(
      net.append_child("rt_info").append_child(kNotes).append_attribute("value").set_value(to_json(ir.notes).c_str()));
  hide_checks(net, ir.notes.checks.size());
  draft.write(weights_path(draft.target().filename()), std::array{ir.weights});
  draft.write(std::array{bytes_of(xml_of(document))});
}

Ir load_ir(const fs::path& wanted) {
  const fs::path path = whole_model_at(wanted);
  const Bytes xml = read_file(path, "a model");
  pugi::xml_document document;
  const pugi::xml_parse_result parsed = document.load_buffer(xml.data(), xml.size());
  require_memory(parsed.status != pugi::status_out_of_memory);
  const pugi::xml_node net = document.child("net");
  if (!parsed || !net.child("layers")) {
    const std::string found =
        parsed ? "other XML" : text("no valid XML (", parsed.description(), " at byte ", parsed.offset, ")");
    throw Error(OVB_CODE_FILE,
                text("Expected the .xml file of an OpenVINO IR model in ", path.string(), ", but found ", found, "."));
  }
  if (!is_shallow(document))
    throw Error(OVB_CODE_FILE, text("Expected XML at most ", kMaxNesting, " levels deep in ", path.string(), "."));

  Ir ir;
  ir.grain = net.attribute(kGrain).as_double(kInfinity);
  ir.notes = parse_notes(net.child("rt_info").child(kNotes).attribute("value").value());
  ir.notes.checks.resize(restore_checks(net));
  ir.xml = ir.notes.checks.empty() ? std::string(text_of(xml)) : xml_of(document);
  ir.weights = load_weights(net, path);
  return ir;
}

}  // namespace ovb::write

// IR as a pair of files, with the notes that ovbridge adds to them.
#include <xxhash.h>

#include <cerrno>
#include <cmath>
#include <fstream>
#include <iomanip>
#include <pugixml.hpp>
#include <random>

#include "base/error.h"
#include "base/strings.h"
#include "write/ir.h"

namespace ovb::write {
namespace {

namespace fs = std::filesystem;

// The limits go into rt_info, which OpenVINO's tools keep. The other notes are attributes of the root, which those
// tools drop, as they must when they change the model.
constexpr const char* kLimits = "ovbridge_input_limits";
constexpr const char* kDigest = "ovbridge_weights_digest";
constexpr const char* kWork = "ovbridge_work";

fs::path weights_path(fs::path path) { return path.replace_extension(".bin"); }

std::string digest_of(const Bytes& weights) { return text(std::hex, XXH3_64bits(weights.data(), weights.size())); }

[[noreturn]] void fail(std::string_view action, const fs::path& path,
                       std::error_code error = {errno, std::generic_category()}) {
  throw Error(OVB_CODE_FILE, text("Cannot ", action, " ", path.string(), ": ", error.message(), "."));
}

void write_range(const Range& range, pugi::xml_node node) {
  if (std::isfinite(range.low)) node.append_attribute("low") = range.low;
  if (std::isfinite(range.high)) node.append_attribute("high") = range.high;
}

Range read_range(pugi::xml_node node) {
  return {node.attribute("low").as_double(-kInfinity), node.attribute("high").as_double(kInfinity)};
}

void write_limits(const std::vector<InputLimits>& all, pugi::xml_node parent) {
  for (const InputLimits& limits : all) {
    pugi::xml_node input = parent.append_child("input");
    input.append_attribute("name") = limits.name.c_str();
    write_range(limits.values, input);
    for (const InputLimits::Dim& dim : limits.dims) {
      pugi::xml_node size = input.append_child("size");
      size.append_attribute("dim") = dim.dim;
      size.append_attribute("symbol") = dim.symbol.c_str();
      write_range(dim.range, size);
    }
  }
}

std::vector<InputLimits> read_limits(pugi::xml_node parent) {
  std::vector<InputLimits> all;
  for (const pugi::xml_node input : parent.children("input")) {
    InputLimits& limits = all.emplace_back(InputLimits{input.attribute("name").value(), read_range(input)});
    for (const pugi::xml_node size : input.children("size"))
      limits.dims.push_back({size.attribute("dim").as_llong(), read_range(size), size.attribute("symbol").value()});
  }
  return all;
}

std::string with_notes(const Ir& ir) {
  pugi::xml_document document;
  document.load_buffer(ir.xml.data(), ir.xml.size());
  pugi::xml_node net = document.child("net");
  net.append_attribute(kDigest) = digest_of(ir.weights).c_str();
  if (std::isfinite(ir.work)) net.append_attribute(kWork) = std::round(ir.work);
  write_limits(ir.limits, net.append_child("rt_info").append_child(kLimits));
  std::ostringstream xml;
  document.save(xml);
  return std::move(xml).str();
}

// A file that is written under another name, and takes its own only when it is complete.
class Draft {
 public:
  explicit Draft(fs::path target)
      : target_(std::move(target)), path_(target_.parent_path() / text(".ovbridge-", std::random_device()(), ".tmp")) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    std::error_code ignored;
    fs::remove(path_, ignored);
  }

  void write(const void* data, size_t size) const {
    std::error_code error;
    const fs::file_status earlier = fs::status(target_, error);
    if (fs::is_directory(earlier)) fail("write", target_, std::make_error_code(std::errc::is_a_directory));
    std::ofstream file(path_, std::ios::binary);
    if (!file) fail("write", target_);
    if (fs::exists(earlier)) fs::permissions(path_, earlier.permissions(), error);
    file.write(static_cast<const char*>(data), static_cast<std::streamsize>(size));
    file.close();
    if (!file) fail("write", target_);
  }

  void publish() const {
    std::error_code error;
    fs::rename(path_, target_, error);
    if (error) fail("write", target_, error);
  }

 private:
  fs::path target_;
  fs::path path_;
};

Bytes read_file(const fs::path& path, std::string_view what) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error)
    throw Error(OVB_CODE_FILE,
                text("Expected ", what, " at ", path.string(), ", but found no file: ", error.message(), "."));
  const Bytes bytes(size);
  std::ifstream file(path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(bytes.data()), static_cast<std::streamsize>(size))) fail("read", path);
  return bytes;
}

// The size of the weights that the constants need, or nothing if there are no constants.
std::optional<double> weights_needed(const pugi::xml_document& document) {
  std::optional<double> needed;
  for (const pugi::xpath_node& found : document.select_nodes("/net/layers/layer[@type='Const']/data")) {
    const pugi::xml_node data = found.node();
    needed = std::max(needed.value_or(0), data.attribute("offset").as_double() + data.attribute("size").as_double());
  }
  return needed;
}

}  // namespace

void save(const Ir& ir, const fs::path& path) {
  if (strings::lower_case(path.extension().string()) != ".xml")
    throw Error(OVB_CODE_INVALID_ARGUMENT, text("Expected a path that ends in .xml, but found ", path.string(), "."));
  const std::string xml = with_notes(ir);
  const Draft model(path);
  const Draft weights(weights_path(path));
  model.write(xml.data(), xml.size());
  weights.write(ir.weights.data(), ir.weights.size());
  // No call renames two files at once. If only the first gets its name, load() notices by the digest.
  model.publish();
  weights.publish();
}

Ir load(const fs::path& path) {
  const Bytes xml = read_file(path, "a model");
  pugi::xml_document document;
  const pugi::xml_parse_result parsed = document.load_buffer(xml.data(), xml.size());
  const pugi::xml_node net = document.child("net");
  if (!parsed || !net.child("layers")) {
    const std::string found =
        parsed ? "other XML" : text("no valid XML (", parsed.description(), " at byte ", parsed.offset, ")");
    throw Error(OVB_CODE_FILE,
                text("Expected the .xml file of an OpenVINO IR model in ", path.string(), ", but found ", found, "."));
  }

  Ir ir{.xml = std::string(reinterpret_cast<const char*>(xml.data()), xml.size()),
        .weights = {},
        .work = net.attribute(kWork).as_double(kInfinity),
        .limits = read_limits(net.child("rt_info").child(kLimits))};
  const fs::path bin = weights_path(path);
  const std::optional<double> needed = weights_needed(document);
  if (std::error_code ignored; !needed && !fs::exists(bin, ignored)) return ir;
  ir.weights = read_file(bin, "the model's weights");
  if (static_cast<double>(ir.weights.size()) < needed.value_or(0))
    throw Error(OVB_CODE_FILE, text("Expected at least ", std::fixed, std::setprecision(0), needed.value_or(0),
                                    " bytes of weights in ", bin.string(), ", but found ", ir.weights.size(),
                                    ". Copy or export the model again."));
  if (const pugi::xml_attribute digest = net.attribute(kDigest); digest && digest_of(ir.weights) != digest.value())
    throw Error(OVB_CODE_FILE,
                text("Expected the weights that were exported with ", path.string(), ", but found others in ",
                     bin.string(), ". Copy both files, or export the model again."));
  return ir;
}

}  // namespace ovb::write

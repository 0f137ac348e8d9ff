#include "write/onnx/files.h"

#include <xxhash.h>

#include <array>
#include <charconv>
#include <fstream>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "write/leftovers.h"
#include "write/names.h"
#include "write/onnx/schema.h"
#include "write/onnx/table.h"
#include "write/survey.h"

namespace ovb::write::onnx {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kIrVersion = 8;              // The one that came with the opset.
constexpr size_t kLargestMessage = INT32_MAX;  // Protobuf's limit.
constexpr size_t kLargestInline = 1024;        // Shape inference reads small constants only from the model itself.
constexpr size_t kAlignment = 1 << 16;         // Lets any system map a weight.
constexpr const char* kNotes = "ovbridge_notes";
constexpr std::string_view kDigest = "xxh3:";

std::string check_name(size_t index) { return text("ovbridge_check_", index); }
std::string digest_of(const Bytes& data) { return text(kDigest, std::hex, XXH3_64bits(data.data(), data.size())); }

// A check is no output, since applications count on those. It feeds a lookup that nothing reads, and that is out of
// range if the check fails, so ONNX Runtime stops with the node's name.
void add_check(Graph& graph, Value holds, size_t index, const std::string& meaning) {
  graph.name_next(meaning);
  const Value position = graph.cast(graph.op("Not", {graph.keep(holds, check_name(index))}), DType::i64);
  graph.name_next("ovbridge found that " + meaning);
  graph.keep(graph.op("Gather", {graph.ints({0}), position}), check_name(index) + "_lookup");
}

Graph to_graph(const Network& network, const Notes& notes) {
  Graph graph;
  Names names;
  std::vector<Values> values(network.layers.size());
  const auto value = [&](Port port) {
    return values.at(static_cast<size_t>(port.layer)).at(static_cast<size_t>(port.index));
  };
  for (const auto& [name, port] : network.inputs)
    values.at(static_cast<size_t>(port.layer)) = {graph.add_input(names.unique(name), network.type(port))};

  std::vector<std::string> failures;
  const std::vector<bool> live = live_layers(network);
  for (size_t i = 0; i < live.size(); ++i) {
    const Layer& layer = network.layers[i];
    if (!live[i] || layer.type == "Parameter") continue;
    Source source{graph, network, layer, {}};
    for (const Port input : layer.inputs) source.inputs.push_back(value(input));
    graph.name_next(layer.name.empty() ? layer.type : layer.name);
    try {
      values[i] = translate(source);
    } catch (const Declined& reason) {
      failures.push_back(text(reason.what(), " (", layer.name, ")"));
      for (const PortType& output : layer.outputs) values[i].push_back(graph.constant(output.dtype, {}, {}));
    }
  }
  if (!failures.empty()) throw Declined(strings::joined(failures, "; "), "export it as .xml");

  const size_t count = network.outputs.size() - notes.checks.size();
  graph.name_next("output");
  for (const auto& [name, port] : std::span(network.outputs).first(count))
    graph.add_output(value(port), names.unique(name), network.type(port));
  for (size_t i = 0; i < notes.checks.size(); ++i)
    add_check(graph, value(network.outputs[count + i].port), i, notes.checks[i]);
  return graph;
}

void store_inline(Message& tensor, const Bytes& data) { tensor.bytes(field::tensor::kRawData, data); }

// The file of weights that stands beside a large model.
class ExternalData {
 public:
  explicit ExternalData(std::string name) : name_(std::move(name)) {}

  void store(Message& tensor, const Bytes& data) {
    if (data.size() <= kLargestInline) return store_inline(tensor, data);
    static const std::array<char, kAlignment> kZeros = {};
    const size_t padding = data.size() < kAlignment ? 0 : (kAlignment - size_ % kAlignment) % kAlignment;
    parts_.insert(parts_.end(), {Bytes::borrow(kZeros.data(), padding), data});
    for (const Message& fact : {entry("location", name_), entry("offset", text(size_ + padding)),
                                entry("length", text(data.size())), entry("checksum", digest_of(data))})
      tensor.message(field::tensor::kExternalData, fact);
    tensor.integer(field::tensor::kLocation, 1);
    size_ += padding + data.size();
  }

  const std::vector<Bytes>& parts() const { return parts_; }

 private:
  std::string name_;
  std::vector<Bytes> parts_;
  size_t size_ = 0;
};

Message to_model(const Graph& graph, const Notes& notes, const Graph::Store& store) {
  Message model;
  model.integer(field::model::kIrVersion, kIrVersion)
      .string(field::model::kProducer, "ovbridge")
      .string(field::model::kProducerVersion, OVB_VERSION)
      .message(field::model::kOpset,
               Message().string(field::opset::kDomain, "").integer(field::opset::kVersion, kOpset))
      .message(field::model::kMetadata, entry(kNotes, to_json(notes)));
  for (const auto& [key, value] : notes.metadata)  // Where other applications look for it.
    if (key != kNotes) model.message(field::model::kMetadata, entry(key, value));
  // It comes last, so that no file that is cut short is a model.
  return model.message(field::model::kGraph, graph.to_message(store));
}

std::map<std::string, std::string> read_entries(std::string_view message, int number) {
  std::map<std::string, std::string> entries;
  for (const std::string_view one : read_field(message, number))
    entries.emplace(read_one(one, field::entry::kKey), read_one(one, field::entry::kValue));
  return entries;
}

void check_external_data(std::map<std::string, std::string> facts, const fs::path& model) {
  const auto number = [&](const char* key) {
    uint64_t value = 0;
    std::from_chars(facts[key].data(), facts[key].data() + facts[key].size(), value);
    return value;
  };
  const fs::path path = model.parent_path() / std::u8string(facts["location"].begin(), facts["location"].end());
  const uint64_t offset = number("offset");
  const uint64_t length = number("length");
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error || offset > size || length > size - offset)
    throw Error(OVB_CODE_FILE, text("Expected at least ", offset + length, " bytes of weights in ", path.string(),
                                    ", but found ", error ? "no such file" : text(size), ". Copy both files."));
  if (!facts["checksum"].starts_with(kDigest)) return;
  const Bytes data(length);
  std::ifstream file(path, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(offset)).read(data.as<char>().data(), static_cast<std::streamsize>(length));
  if (!file || digest_of(data) != facts["checksum"])
    throw Error(OVB_CODE_FILE, text("Expected the weights that were exported with it, but found others in ",
                                    path.string(), ". Copy both files, or export the model again."));
}

// Another tool may have removed them, since no output needs them.
bool has_checks(std::string_view graph, size_t count) {
  std::set<std::string, std::less<>> missing;
  for (size_t i = 0; i < count; ++i) missing.insert(check_name(i));
  for (const std::string_view node : read_field(graph, field::graph::kNode))
    for (const std::string_view output : read_field(node, field::node::kOutput)) missing.erase(std::string(output));
  return count > 0 && missing.empty();
}

}  // namespace

void save(const Network& network, const Notes& notes, const Draft& draft) {
  const Graph graph = to_graph(network, notes);
  if (const Message model = to_model(graph, notes, store_inline); model.size() <= kLargestMessage)
    return draft.write(model.parts());
  const fs::path name = draft.target().filename() += ".data";
  const std::u8string location = name.u8string();
  ExternalData data({location.begin(), location.end()});
  const Message model = to_model(graph, notes, std::bind_front(&ExternalData::store, &data));
  draft.write(name, data.parts());
  draft.write(model.parts());
}

Ir load(const fs::path& wanted) {
  const fs::path path = whole_model_at(wanted);
  const Bytes bytes = read_file(path, "a model");
  const std::string_view model = text_of(bytes);
  const std::string_view graph = read_one(model, field::model::kGraph);
  if (graph.empty()) throw Error(OVB_CODE_FILE, "Expected an ONNX model, but found a file that holds no graph.");

  Ir ir;
  std::map<std::string, std::string> metadata = read_entries(model, field::model::kMetadata);
  if (const auto notes = metadata.extract(kNotes)) ir.notes = parse_notes(notes.mapped());
  metadata.merge(ir.notes.metadata);
  ir.notes.metadata = std::move(metadata);

  bool has_external_data = false;
  for (const std::string_view tensor : read_field(graph, field::graph::kInitializer)) {
    const auto facts = read_entries(tensor, field::tensor::kExternalData);
    if (!facts.empty()) check_external_data(facts, path);
    has_external_data |= !facts.empty();
  }
  // OpenVINO finds external data only beside a file that it reads itself.
  if (has_external_data || !has_checks(graph, ir.notes.checks.size())) {
    ir.notes.checks.clear();
    ir.file = path;
    return ir;
  }
  Message outputs;  // Protobuf merges a second graph into the first.
  for (size_t i = 0; i < ir.notes.checks.size(); ++i)
    outputs.message(field::graph::kOutput, value_info(check_name(i), DType::boolean, {}));
  ir.xml = std::string(model) + Message().message(field::model::kGraph, outputs).flattened();
  return ir;
}

std::string smallest_model() {
  Graph graph;
  const PortType type = {DType::f32, {1}};
  graph.add_output(graph.op("Relu", {graph.add_input("x", type)}), "y", type);
  return to_model(graph, {}, store_inline).flattened();
}

}  // namespace ovb::write::onnx

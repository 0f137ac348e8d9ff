#include "write/ir.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <pugixml.hpp>

#include "base/error.h"
#include "base/platform.h"
#include "base/strings.h"
#include "write/names.h"
#include "write/survey.h"

namespace ovb::write {
namespace {

constexpr size_t kAlignment = 64;

// Other products have their arithmetic in their types.
bool needs_hint(const Layer& layer) {
  return is_product(layer) && layer.outputs.front().dtype == DType::f32 && !layer.precise;
}

// Lays out the constants, so that they can be copied once, into a buffer of the right size.
class Weights {
 public:
  size_t place(const Bytes& data) {
    const auto [entry, added] = offsets_.try_emplace({data.data(), data.size()}, size_);
    if (added) size_ += padded(placed_.emplace_back(data).size());
    return entry->second;
  }

  // Handing pages back on the way halves the peak, and a page that was just in use is quicker to map than a new one.
  Bytes gather() && {
    constexpr size_t kReleaseEvery = size_t{16} << 20;
    const Bytes all(size_);
    size_t offset = 0;
    for (size_t released = 0; Bytes& data : placed_) {
      if (data.size() > 0) std::memcpy(all.data() + offset, data.data(), data.size());
      std::memset(all.data() + offset + data.size(), 0, padded(data.size()) - data.size());
      offset += padded(data.size());
      data = {};
      if (offset - released < kReleaseEvery) continue;
      platform::release_free_memory();
      released = offset;
    }
    return all;
  }

 private:
  // An empty constant takes room too, because OpenVINO refuses constants with no weights at all.
  static size_t padded(size_t size) { return (std::max<size_t>(size, 1) + kAlignment - 1) / kAlignment * kAlignment; }

  std::map<std::pair<const std::byte*, size_t>, size_t> offsets_;
  std::vector<Bytes> placed_;
  size_t size_ = 0;
};

// Bounds are left out, because the CPU plugin allocates for the upper ones in advance.
std::string shape_text(const Shape& shape) {
  std::vector<std::string> dims;
  for (const Size& size : shape) dims.push_back(size.is_static() ? std::to_string(size.value()) : "?");
  return strings::joined(dims, ",");
}

std::string precision(DType dtype) {
  if (dtype == DType::boolean) return "BOOL";
  const std::string name = strings::upper_case(std::string(openvino_name(dtype)));
  if (name.empty()) throw Declined(text("OpenVINO has no element type for ", ovb::name(dtype)));
  return name.starts_with('F') ? "FP" + name.substr(1) : name;
}

// A port's names are a list with commas between them.
std::string with_commas_escaped(const std::string& name) {
  std::string escaped;
  for (const char c : name) escaped.append(c == ',' ? "\\" : "").push_back(c);
  return escaped;
}

InputLimits limits_of(std::string name, const PortType& type) {
  InputLimits limits{.name = std::move(name)};
  if (!full_range(type.dtype).within(type.range)) limits.values = type.range;
  for (size_t dim = 0; dim < type.shape.size(); ++dim)
    if (const Size& size = type.shape[dim]; !size.is_static())
      limits.dims.push_back({static_cast<int64_t>(dim), size.range(), size.str()});
  return limits;
}

class Writer {
 public:
  explicit Writer(Network network) : network_(std::move(network)), written_(network_.layers.size()) {
    pugi::xml_node net = document_.append_child("net");
    net.append_attribute("name") = "ovbridge";
    net.append_attribute("version") = 11;
    layers_ = net.append_child("layers");
    edges_ = net.append_child("edges");
  }

  Ir write() {
    Ir ir;
    // OpenVINO numbers the inputs and the outputs in the order of their layers.
    for (const Network::End& input : network_.inputs) {
      Layer layer = network_.layers.at(static_cast<size_t>(input.port.layer));
      layer.name = tensor_name(input.name, "input");
      written(input.port) = add(layer);
      name_port(output_node(input.port), layer.name);
      ir.notes.limits.push_back(limits_of(layer.name, network_.type(input.port)));
    }
    const std::vector<bool> live = live_layers(network_);
    for (size_t i = 0; i < live.size(); ++i) {
      if (!live[i] || written_[i].node) continue;
      if (network_.layers[i].type == "Parameter")
        throw Error(OVB_CODE_INTERNAL,
                    text("The network reads `", network_.layers[i].name, "`, which is not an input."));
      written_[i] = add(network_.layers[i]);
    }
    for (size_t i = 0; i < live.size(); ++i)
      if (live[i]) connect(network_.layers[i].inputs, written_[i]);
    for (const Network::End& output : network_.outputs) add_result(output);

    std::ostringstream xml;
    document_.save(xml);
    if (!xml) throw std::bad_alloc();
    ir.xml = std::move(xml).str();
    ir.grain = estimate_grain(network_);
    if (std::ranges::any_of(network_.layers, needs_hint)) ir.notes.arithmetic = network_.arithmetic;
    network_ = {};
    ir.weights = std::move(weights_).gather();
    return ir;
  }

 private:
  struct Written {
    pugi::xml_node node;
    int id = 0;
    int first_output = 0;  // A layer's inputs and outputs share one sequence of port numbers.
  };

  Written& written(Port port) { return written_.at(static_cast<size_t>(port.layer)); }

  pugi::xml_node output_node(Port port) {
    const std::string id = std::to_string(written(port).first_output + port.index);
    return written(port).node.child("output").find_child_by_attribute("id", id.c_str());
  }

  std::string tensor_name(const std::string& wanted, const char* unnamed) {
    return tensor_names_.unique(wanted.empty() ? unnamed : wanted);
  }

  static void name_port(pugi::xml_node port, const std::string& name) {
    port.append_attribute("names") = with_commas_escaped(name).c_str();
  }

  std::vector<Attribute> attributes_of(const Layer& layer) {
    if (layer.type != "Parameter" && layer.type != "Const") return layer.attributes;
    const PortType& type = layer.outputs.at(0);
    std::vector<Attribute> attributes = {
        layer.nibbles ? Attribute("element_type", "i4") : Attribute("element_type", type.dtype),
        {"shape", shape_text(type.shape)}};
    if (layer.type == "Const") {
      attributes.emplace_back("offset", std::to_string(weights_.place(layer.data)));
      attributes.emplace_back("size", std::to_string(layer.data.size()));
    }
    return attributes;
  }

  Written add(const Layer& layer) {
    Written added{layers_.append_child("layer"), layer_count_++, static_cast<int>(layer.inputs.size())};
    added.node.append_attribute("id") = added.id;
    added.node.append_attribute("name") = layer_names_.unique(layer.name.empty() ? layer.type : layer.name).c_str();
    added.node.append_attribute("type") = layer.type.c_str();
    added.node.append_attribute("version") = ("opset" + std::to_string(layer.opset)).c_str();
    if (const std::vector<Attribute> attributes = attributes_of(layer); !attributes.empty()) {
      pugi::xml_node data = added.node.append_child("data");
      for (const Attribute& attribute : attributes)
        data.append_attribute(attribute.name.c_str()) = attribute.value.c_str();
    }
    if (layer.precise) {
      pugi::xml_node mark = added.node.append_child("rt_info").append_child("attribute");
      mark.append_attribute("name") = "precise";
      mark.append_attribute("version") = 0;
    }
    int port_count = 0;
    pugi::xml_node inputs = layer.inputs.empty() ? pugi::xml_node() : added.node.append_child("input");
    while (port_count < added.first_output) inputs.append_child("port").append_attribute("id") = port_count++;
    pugi::xml_node outputs = layer.outputs.empty() ? pugi::xml_node() : added.node.append_child("output");
    for (const PortType& type : layer.outputs) {
      pugi::xml_node port = outputs.append_child("port");
      port.append_attribute("id") = port_count++;
      port.append_attribute("precision") = layer.nibbles ? "I4" : precision(type.dtype).c_str();
    }
    return added;
  }

  void connect(const std::vector<Port>& inputs, const Written& to) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      pugi::xml_node edge = edges_.append_child("edge");
      edge.append_attribute("from-layer") = written(inputs[i]).id;
      edge.append_attribute("from-port") = written(inputs[i]).first_output + inputs[i].index;
      edge.append_attribute("to-layer") = to.id;
      edge.append_attribute("to-port") = static_cast<int>(i);
    }
  }

  // Adds a layer that is not in the network, and gives its first output.
  Port append(const Layer& layer) {
    written_.push_back(add(layer));
    connect(layer.inputs, written_.back());
    return {static_cast<int32_t>(written_.size() - 1), 0};
  }

  void add_result(const Network::End& output) {
    const std::string name = tensor_name(output.name, "output");
    Port port = output.port;
    if (output_node(port).attribute("names")) {  // It is an input or an earlier output, and needs a tensor of its own.
      const PortType& type = network_.type(port);
      port = append({.type = "Convert",
                     .inputs = {port},
                     .attributes = {{"destination_type", type.dtype}},
                     .outputs = {type},
                     .name = name});
    }
    name_port(output_node(port), name);
    append({.type = "Result", .inputs = {port}, .name = name + "/result"});
  }

  Network network_;
  pugi::xml_document document_;
  pugi::xml_node layers_;
  pugi::xml_node edges_;
  std::vector<Written> written_;  // By the network's index. Appended layers follow.
  int layer_count_ = 0;
  Names layer_names_;
  Names tensor_names_;
  Weights weights_;
};

}  // namespace

std::string spellable(std::string name) {
  std::ranges::replace_if(name, [](unsigned char c) { return c == '\\' || c < ' '; }, '_');
  return name;
}

Ir to_ir(Network network) { return Writer(std::move(network)).write(); }

}  // namespace ovb::write

#include "abi/documents.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/nesting.h"

namespace ovb::abi {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kMaxNesting = 256;

template <class Read>
auto parsed(std::string_view json, const Read& read) {
  if (!nests_within(json, kMaxNesting))
    throw Error(OVB_CODE_INVALID_ARGUMENT, text("Expected JSON at most ", kMaxNesting, " levels deep."));
  try {
    return read(Json::parse(json));
  } catch (const Json::exception& error) {
    throw Error(OVB_CODE_INVALID_ARGUMENT, text("Expected a document of the host protocol: ", error.what()));
  }
}

std::string dumped(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

// An optional key. Null counts as missing.
template <class T>
T get(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? T() : found->get<T>();
}

Size read_size(const Json& json) {
  if (!json.is_array()) return json.is_boolean() ? int64_t{json.get<bool>()} : json.get<int64_t>();
  const auto name = json.at(0).get<std::string>();
  if (name == "symbol") return Size::symbol(json.at(1), json.at(2), json.at(3), json.at(4));
  const Size a = read_size(json.at(1));
  const Size b = read_size(json.at(2));
  if (name == "add") return a + b;
  if (name == "mul") return a * b;
  if (name == "le") return le(a, b);
  static const std::map<std::string, Size::Kind> kAtoms{{"floordiv", Size::Kind::floor_div},
                                                        {"mod", Size::Kind::mod},
                                                        {"min", Size::Kind::min},
                                                        {"max", Size::Kind::max},
                                                        {"eq", Size::Kind::eq},
                                                        {"lt", Size::Kind::lt}};
  if (!kAtoms.contains(name))
    throw Error(OVB_CODE_INVALID_ARGUMENT, text("Expected a size operator, but found `", name, "`."));
  return Size::apply(kAtoms.at(name), a, b);
}

Shape read_shape(const Json& json) {
  Shape shape;
  for (const Json& size : json) shape.push_back(read_size(size));
  return shape;
}

Argument read_argument(const Json& json) {
  if (json.is_null()) return {};
  if (json.is_boolean()) return {json.get<bool>()};
  if (json.is_number_integer()) return {Size(json.get<int64_t>())};
  if (json.is_number()) return {json.get<double>()};
  if (json.is_string()) return {json.get<std::string>()};
  if (json.is_array()) {
    Argument::List list;
    for (const Json& item : json) list.push_back(read_argument(item));
    return {std::move(list)};
  }
  if (json.contains("tensor")) return {TensorRef{json["tensor"].get<ValueId>()}};
  if (json.contains("size")) return {read_size(json["size"])};
  if (json.contains("float")) return {std::strtod(json["float"].get<std::string>().c_str(), nullptr)};
  return {HostValue{json.at("host").get<std::string>()}};
}

function::Code read_code(const Json& document) {
  if (get<bool>(document, "graph")) return function::Code::graph;
  return get<bool>(document, "pure") ? function::Code::pure : function::Code::eager;
}

Fallback read_place(const Json& json) {
  using Text = std::string;
  return {get<Text>(json, "op"),    get<Text>(json, "module"), get<Text>(json, "class"), "",
          get<Text>(json, "cause"), get<Text>(json, "remedy")};
}

Json write_size(const plan::Plan& plan, const Size& size) {
  return size.is_static() ? Json(size.value()) : Json{{"size", plan.size_index(size)}};
}

Json write_shape(const plan::Plan& plan, const Shape& shape) {
  Json out = Json::array();
  for (const Size& size : shape) out.push_back(write_size(plan, size));
  return out;
}

Json write_argument(const plan::Plan& plan, const Argument& argument) {
  if (const auto* flag = argument.get<bool>()) return *flag;
  if (const auto* size = argument.get<Size>()) return write_size(plan, *size);
  if (const auto* string = argument.get<std::string>()) return *string;
  if (const auto* tensor = argument.get<TensorRef>()) return {{"tensor", tensor->id}};
  if (const auto* host = argument.get<HostValue>()) return {{"host", host->text}};
  if (const auto* number = argument.get<double>()) {
    if (std::isnan(*number)) return {{"float", "nan"}};
    return std::isinf(*number) ? Json{{"float", text(*number)}} : Json(*number);
  }
  const auto* list = argument.get<Argument::List>();
  if (list == nullptr) return nullptr;
  Json out = Json::array();
  for (const Argument& item : *list) out.push_back(write_argument(plan, item));
  return out;
}

Json write_step(const plan::Plan& plan, const plan::Step& step) {
  if (const auto* node = std::get_if<Node>(&step.work)) {
    Json arguments = Json::object();
    for (const NamedArgument& named : node->arguments) arguments[named.name] = write_argument(plan, named.argument);
    return {{"kind", "op"},           {"op", node->op},           {"overload", node->overload},
            {"args", arguments},      {"results", node->results}, {"source", node->source},
            {"release", step.release}};
  }
  const auto& core = std::get<plan::CoreStep>(step.work);
  Json out{{"kind", "core"}, {"inputs", Json::array()}, {"outputs", Json::array()}, {"release", step.release}};
  for (const auto& input : core.inputs) out["inputs"].push_back(input.slot);
  for (const auto& output : core.outputs) {
    out["outputs"].push_back({{"slot", output.slot},
                              {"dtype", static_cast<int>(output.dtype)},
                              {"sizes", write_shape(plan, output.shape)},
                              {"strides", write_shape(plan, plan::dense_strides(output))}});
  }
  return out;
}

}  // namespace

Beginning read_beginning(std::string_view json) {
  return parsed(json, [](const Json& document) {
    Beginning beginning{{},
                        get<bool>(document, "symbolic"),
                        get<bool>(document, "export"),
                        read_code(document),
                        get<bool>(document, "sideless")};
    for (const Json& input : document.at("inputs")) {
      const Json position = get<Json>(input, "position");
      const Json sizes = get<Json>(input, "sizes");
      beginning.inputs.push_back({get<std::string>(input, "name"), position.is_null() ? "" : position.dump(),
                                  sizes.is_null() ? std::nullopt : std::optional(read_shape(sizes))});
    }
    return beginning;
  });
}

OpCall read_call(std::string_view json) {
  return parsed(json, [](const Json& document) {
    Node node{.op = document.at("op").get<std::string>(),
              .overload = get<std::string>(document, "overload"),
              .module = get<std::string>(document, "module"),
              .module_class = get<std::string>(document, "class"),
              .random = get<bool>(document, "random"),
              .varies = get<bool>(document, "varies")};
    const auto writes = get<std::set<std::string>>(document, "writes");
    for (const auto& item : document.at("args").items()) {
      node.arguments.push_back({item.key(), read_argument(item.value()), writes.contains(item.key())});
    }
    return OpCall{std::move(node), get<Ints>(document, "literals")};
  });
}

trace::Return read_return(std::string_view json) {
  return parsed(json, [](const Json& document) {
    trace::Return details{
        {}, get<bool>(document, "decomposed"), get<bool>(document, "failed"), get<double>(document, "seconds")};
    for (const Json& shape : get<Json>(document, "sizes")) details.shapes.push_back(read_shape(shape));
    return details;
  });
}

trace::Ending read_ending(std::string_view json) {
  return parsed(json, [](const Json& document) {
    trace::Ending ending{get<std::vector<std::string>>(document, "names"),
                         get<std::string>(document, "structure"),
                         get<Ints>(document, "watched"),
                         {},
                         read_shape(get<Json>(document, "sizes")),
                         get<Ints>(document, "gradients")};
    for (const Json& guard : get<Json>(document, "guards"))
      ending.guards.push_back({read_size(guard.at("size")), read_place(guard)});
    return ending;
  });
}

Fallback read_fallback(std::string_view json) { return parsed(json, read_place); }

std::string write_request(int64_t ticket, const function::Request& request, bool symbolic_host, bool races) {
  Json dynamic = Json::array();
  for (const auto& [input, dim, low, high] : symbolic_host ? request.sizes : std::vector<trace::VaryingSize>()) {
    dynamic.push_back({{"input", input}, {"dim", dim}, {"low", low}, {"high", high}});
  }
  return dumped({{"ticket", ticket},
                 {"dynamic", dynamic},
                 {"declared", request.declared},
                 {"probes", request.probes},
                 {"races", races}});
}

std::string write_poll(const Ints& tickets, const std::optional<std::string>& warning) {
  return dumped({{"tickets", tickets}, {"warning", warning ? Json(*warning) : Json()}});
}

std::string write_plan(const plan::Plan& plan) {
  const plan::Program& program = plan.program();
  Json steps = Json::array();
  for (const plan::Step& step : program.steps) steps.push_back(write_step(plan, step));
  return dumped({{"slot_count", program.slot_count},
                 {"size_count", plan.size_count()},
                 {"plain", plan.signature().is_plain()},
                 {"direct", plan.is_direct()},
                 {"random", program.random},
                 {"commit", program.commit},
                 {"folded", program.folded},
                 {"outputs", program.outputs},
                 {"sizes", write_shape(plan, program.output_sizes)},
                 {"verify", program.results},
                 {"saved", program.saved},
                 {"viewed", program.viewed},
                 {"passes", program.backward.size()},
                 {"steps", steps}});
}

}  // namespace ovb::abi

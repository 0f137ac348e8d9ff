#include "graph/graph.h"

#include <bit>

#include "graph/arguments.h"

namespace ovb {

std::string describe(const Argument& argument, const std::function<std::string(ValueId)>& show_tensor) {
  if (const auto* flag = argument.get<bool>()) return *flag ? "True" : "False";
  if (const auto* size = argument.get<Size>()) return size->str();
  if (const auto* number = argument.get<double>()) return text(*number);
  if (const auto* string = argument.get<std::string>()) return "'" + *string + "'";
  if (const auto* tensor = argument.get<TensorRef>()) return show_tensor(tensor->id);
  if (const auto* host = argument.get<HostValue>()) return host->text;
  const auto* list = argument.get<Argument::List>();
  if (list == nullptr) return "None";
  std::string out;
  for (const Argument& item : *list) out += (out.empty() ? "" : ", ") + describe(item, show_tensor);
  return "[" + out + "]";
}

bool Argument::operator==(const Argument& other) const {
  const auto* a = get<double>();
  const auto* b = other.get<double>();
  if (a != nullptr && b != nullptr) return std::bit_cast<uint64_t>(*a) == std::bit_cast<uint64_t>(*b);
  return value == other.value;
}

const Argument* Node::find(std::string_view name) const {
  for (const NamedArgument& named : arguments) {
    if (named.name == name) return &named.argument;
  }
  return nullptr;
}

std::vector<ValueId> Node::inputs() const {
  std::vector<ValueId> out;
  for (const NamedArgument& named : arguments) collect_tensors(named.argument, out);
  return out;
}

Fallback Graph::fallback(const Node& node, std::string cause, std::string remedy) const {
  const auto type = [this](ValueId id) { return describe((*this)[id].dtype, (*this)[id].shape); };
  std::string call;
  for (const NamedArgument& named : node.arguments) {
    call += (call.empty() ? "" : ", ") + named.name + "=" + describe(named.argument, type);
  }
  if (remedy.empty()) remedy = "let it run in the framework (the default), or express it with other ops";
  return {node.source_op.empty() ? node.op : node.source_op,
          node.module,
          node.module_class,
          call,
          std::move(cause),
          std::move(remedy)};
}

void collect_tensors(const Argument& argument, std::vector<ValueId>& out) {
  if (const auto* tensor = argument.get<TensorRef>()) out.push_back(tensor->id);
  if (const auto* list = argument.get<Argument::List>()) {
    for (const Argument& item : *list) collect_tensors(item, out);
  }
}

std::string functional_name(std::string_view op) {
  if (op.ends_with("__")) {  // aten::__ilshift__ is the in-place aten::__lshift__.
    const size_t mark = op.find("::__i");
    return mark == std::string_view::npos ? std::string(op) : text(op.substr(0, mark + 4), op.substr(mark + 5));
  }
  return std::string(op.ends_with('_') ? op.substr(0, op.size() - 1) : op);
}

}  // namespace ovb

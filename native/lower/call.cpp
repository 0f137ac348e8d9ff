#include "lower/call.h"

#include "lower/ops/arithmetic.h"

namespace ovb::lower {
namespace {

template <class T>
const T& expect(const Argument& argument, std::string_view name, const char* kind) {
  const T* value = argument.get<T>();
  if (value == nullptr) throw Declined(text("`", name, "` is not ", kind));
  return *value;
}

Size to_size(const Argument& argument, std::string_view name) {
  if (const auto* flag = argument.get<bool>()) return *flag ? 1 : 0;
  return expect<Size>(argument, name, "an integer");
}

}  // namespace

Call::Call(Builder& builder, const Graph& graph, const Node& node, std::function<Value(ValueId)> value,
           std::function<bool(ValueId)> used)
    : builder_(&builder), graph_(&graph), node_(&node), value_(std::move(value)), used_(std::move(used)) {}

bool Call::has(std::string_view name) const {
  const Argument* found = node_->find(name);
  return found != nullptr && found->get<std::monostate>() == nullptr;
}

bool Call::is_tensor(std::string_view name) const { return has(name) && argument(name).get<TensorRef>() != nullptr; }

const Argument& Call::argument(std::string_view name) const {
  const Argument* found = node_->find(name);
  if (found == nullptr) throw Declined(text("its overload `", overload(), "`, without `", name, "`, has no lowering"));
  return *found;
}

Value Call::tensor(std::string_view name) const {
  if (is_tensor(name)) return value_(expect<TensorRef>(argument(name), name, "a tensor").id);
  const DType type = source_dtype(name);  // A wrapped number.
  return operand(name, is_float(type) ? DType::f32 : type);
}

Value Call::optional_tensor(std::string_view name) const { return has(name) ? tensor(name) : Value(); }

std::vector<Value> Call::tensors(std::string_view name) const {
  std::vector<Value> out;
  for (const Argument& item : expect<Argument::List>(argument(name), name, "a list")) {
    const auto* tensor = item.get<TensorRef>();
    out.push_back(tensor == nullptr ? Value() : value_(tensor->id));
  }
  return out;
}

DType Call::source_dtype(std::string_view name) const {
  const Argument& found = argument(name);
  if (found.get<bool>() != nullptr) return DType::boolean;
  if (found.get<Size>() != nullptr) return DType::i64;
  if (found.get<double>() != nullptr) return DType::f32;
  return (*graph_)[expect<TensorRef>(found, name, "a tensor or a real number").id].dtype;
}

Value Call::operand(std::string_view name, DType dtype) const {
  if (is_tensor(name)) return cast(tensor(name), dtype);
  const auto* size = argument(name).get<Size>();
  if (size != nullptr && !size->is_static()) return cast(builder_->size(*size), dtype);
  const Value value = builder_->scalar(dtype, number(name));
  if (is_integer(dtype) && value.range().magnitude() > kExactIntegers) {
    throw Declined(text("`", name, "` is past 2^24, where OpenVINO's integers are not exact"));
  }
  return value;
}

bool Call::flag(std::string_view name) const { return has(name) && integer(name) != 0; }
int64_t Call::integer(std::string_view name) const { return size(name).value(); }
Size Call::size(std::string_view name) const { return to_size(argument(name), name); }
std::string Call::string(std::string_view name) const { return expect<std::string>(argument(name), name, "a string"); }

double Call::number(std::string_view name) const {
  if (const auto* number = argument(name).get<double>()) return *number;
  if (argument(name).get<HostValue>() != nullptr) throw Declined(text("`", name, "` is not a real number"));
  return static_cast<double>(integer(name));
}

Shape Call::sizes(std::string_view name) const {
  if (!has(name)) return {};
  const auto* list = argument(name).get<Argument::List>();
  if (list == nullptr) return {size(name)};
  Shape out;
  for (const Argument& item : *list) out.push_back(to_size(item, name));
  return out;
}

Ints Call::integers(std::string_view name, size_t repeat) const {
  Ints out;
  for (const Size& item : sizes(name)) out.push_back(item.value());
  return out.size() == 1 ? Ints(repeat, out[0]) : out;
}

DType Call::dtype(size_t result) const {
  const DType type = (*graph_)[node_->results.at(result)].dtype;
  return is_half(type) || type == DType::c64 ? DType::f32 : type;
}

const Shape& Call::shape(size_t result) const { return (*graph_)[node_->results.at(result)].shape; }
bool Call::used(size_t result) const { return result < result_count() && used_(node_->results[result]); }

}  // namespace ovb::lower

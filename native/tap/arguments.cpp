#include "tap/arguments.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ScalarOps.h>
#include <ATen/core/jit_type.h>

#include <cmath>
#include <sstream>

namespace ovb::tap {
namespace {

Json encode_float(double number) {
  if (std::isfinite(number)) return number;
  if (std::isnan(number)) return {{"float", "nan"}};
  return {{"float", number > 0 ? "inf" : "-inf"}};
}

// Equal values get equal text, so that two traces can be compared.
std::string host_text(const c10::IValue& value) {
  std::ostringstream text;
  if (value.isGenerator()) {
    text << "generator " << value.toGenerator().unsafeGetGeneratorImpl();
  } else if (value.isComplexDouble()) {
    text << std::hexfloat << value.toComplexDouble();
  } else {
    throw std::invalid_argument("it has an argument of type " + value.tagKind());
  }
  return text.str();
}

c10::IValue decode_number(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number_integer()) return value.get<int64_t>();
  return value.get<double>();
}

c10::IValue convert(c10::IValue number, const c10::TypePtr& type) {
  if (!number.isScalar()) return number;
  switch (type->kind()) {
    case c10::TypeKind::TensorType:
      return at::native::wrapped_scalar_tensor(number.toScalar());
    case c10::TypeKind::FloatType:
      return number.toScalar().toDouble();
    case c10::TypeKind::BoolType:
      return number.toScalar().toBool();
    default:
      return number;
  }
}

}  // namespace

Json encode(const c10::IValue& value, std::vector<at::Tensor>& tensors, HostValues& host_values) {
  if (value.isNone()) return nullptr;
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return encode_float(value.toDouble());
  if (value.isString()) return value.toStringRef();
  if (value.isDevice()) return value.toDevice().str();
  if (value.isList()) {
    Json items = Json::array();
    for (const c10::IValue& item : value.toListRef()) items.push_back(encode(item, tensors, host_values));
    return items;
  }
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (!tensor.defined()) return nullptr;
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return encode(tensor.item(), tensors, host_values);
    tensors.push_back(tensor);
    return {{"tensor", tensors.size() - 1}};
  }
  if (value.isGenerator()) {
    const at::Generator generator = value.toGenerator();
    if (!generator.defined() || generator == at::detail::getDefaultCPUGenerator()) return nullptr;
  }
  return {{"host", host_values.try_emplace(host_text(value), value).first->first}};
}

c10::IValue Decoder::decode(const Json& value, const c10::TypePtr& type) const {
  if (value.is_null()) return type->kind() == c10::TypeKind::TensorType ? c10::IValue(at::Tensor()) : c10::IValue();
  if (const auto* optional = type->castRaw<c10::OptionalType>()) return decode(value, optional->getElementType());
  if (value.is_array()) {
    const c10::TypePtr& element = type->expectRef<c10::ListType>().getElementType();
    c10::impl::GenericList items(element->kind() == c10::TypeKind::SymIntType ? c10::IntType::get() : element);
    for (const Json& item : value) items.push_back(decode(item, element));
    return items;
  }
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    return type->kind() == c10::TypeKind::DeviceObjType ? c10::IValue(c10::Device(text)) : c10::IValue(text);
  }
  if (!value.is_object()) return convert(decode_number(value), type);

  const auto entry = value.begin();
  if (entry.key() == "tensor") return slot(entry->get<int64_t>());
  if (entry.key() == "size") return convert(sizes[entry->get<size_t>()], type);
  if (entry.key() == "float") return convert(std::stod(entry->get<std::string>()), type);
  return convert(host_values.at(entry->get<std::string>()), type);
}

void collect(const c10::IValue& value, std::vector<at::Tensor>& tensors) {
  if (value.isTensor() && value.toTensor().defined()) tensors.push_back(value.toTensor());
  if (!value.isList()) return;
  for (const c10::IValue& item : value.toListRef()) collect(item, tensors);
}

void Generators::save(at::Generator generator) {
  if (std::ranges::any_of(saved_, [&](const auto& entry) { return entry.first == generator; })) return;
  const std::scoped_lock lock(generator.mutex());
  saved_.emplace_back(generator, generator.get_state());
}

void Generators::save_all(const HostValues& host_values) {
  save(at::detail::getDefaultCPUGenerator());
  for (const auto& [text, value] : host_values)
    if (value.isGenerator()) save(value.toGenerator());
}

Generators Generators::renewed() const {
  Generators now;
  for (const auto& [generator, state] : saved_) now.save(generator);
  return now;
}

void Generators::restore() const {
  for (auto [generator, state] : saved_) {
    const std::scoped_lock lock(generator.mutex());
    generator.set_state(state);
  }
}

}  // namespace ovb::tap

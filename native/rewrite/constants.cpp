// A kernel that is stored in another order, as TensorFlow's are, becomes a constant in the order that its layer reads.
#include "rewrite/rules.h"

namespace ovb::rewrite {
namespace {

// The elements of a constant that has only been reshaped and transposed.
std::optional<Bytes> rearranged(const Pass& pass, Port port) {
  const Layer& layer = pass.layer(port);
  if (layer.type == "Const") return layer.data;
  if (!keeps_order(layer) && layer.type != "Transpose") return std::nullopt;
  std::optional<Bytes> data = rearranged(pass, layer.inputs.front());
  if (!data || keeps_order(layer)) return data;
  const PortType& type = pass.type(layer.inputs.front());
  Ints sizes;
  for (const Size& size : type.shape) sizes.push_back(size.hint());
  return copy_of(permuted(row_major(type.dtype, sizes, data->data()), pass.integers(layer.inputs[1])));
}

}  // namespace

std::optional<Port> fold_kernel(Pass& pass, const Layer& layer) {
  if (layer.type.find("Convolution") == std::string::npos) return std::nullopt;
  const Port kernel = layer.inputs[1];
  if (pass.match(kernel, "Const") != nullptr || !is_static(pass.type(kernel).shape)) return std::nullopt;
  std::optional<Bytes> data = rearranged(pass, kernel);
  if (!data) return std::nullopt;
  Layer folded = layer;
  folded.inputs[1] = pass.constant(pass.type(kernel), std::move(*data), pass.layer(kernel).name);
  return pass.add(std::move(folded));
}

}  // namespace ovb::rewrite

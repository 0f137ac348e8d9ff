// The CPU plugin's Gather fetches rows that fit a vector element by element, and writes those of a later axis in an
// order that defeats the cache. Its GatherND copies whole rows, in order.
#include "rewrite/layers.h"
#include "rewrite/rules.h"

namespace ovb::rewrite {
namespace {

constexpr int64_t kShortestRow = 4;
constexpr int64_t kWidestVector = 16;
constexpr int64_t kLeastElements = 1 << 14;

// The plugin's GatherND reads wherever it is told to, also in a run whose checks will fail.
Port clamped(Pass& pass, Port indices, int64_t length, const std::string& name) {
  const PortType type = pass.type(indices);
  return pass.add({"Clamp", 1, {indices}, {{"min", 0}, {"max", length - 1}}, {type}, name});
}

}  // namespace

std::optional<Port> gather_whole_rows(Pass& pass, const Layer& layer) {
  if (layer.type != "Gather" || pass.integers(layer.inputs[2]).size() != 1) return std::nullopt;
  const PortType& table = pass.type(layer.inputs[0]);
  const PortType& indices = pass.type(layer.inputs[1]);
  const int64_t axis = pass.integers(layer.inputs[2]).front();
  if (table.dtype != DType::f32 || indices.dtype != DType::i64 || !is_static(table.shape) ||
      !is_static(indices.shape) || axis < 0 || elements_from(layer.outputs.front().shape, 0) < kLeastElements)
    return std::nullopt;
  const int64_t length = table.shape[axis].value();
  const int64_t row = elements_from(table.shape, axis + 1);
  const int64_t blocks = elements_from(table.shape, 0) / length / row;
  const int64_t count = elements_from(indices.shape, 0);
  const auto rows = static_cast<double>(blocks * length);
  if (row < kShortestRow || (blocks == 1 && row > kWidestVector) || rows > kExactIntegers || indices.range.low < 0 ||
      indices.range.high >= static_cast<double>(length))
    return std::nullopt;

  Ints starts(blocks);
  for (int64_t block = 0; block < blocks; ++block) starts[block] = block * length;
  const std::vector terms{reshaped(pass, pass.constant(starts), {blocks, 1, 1}),
                          reshaped(pass, clamped(pass, layer.inputs[1], length, layer.name), {1, count, 1})};
  const Port places = pass.add(
      {"Add", 1, terms, {{"auto_broadcast", "numpy"}}, {{DType::i64, {blocks, count, 1}, {0, rows}}}, layer.name});
  const PortType& result = layer.outputs.front();
  const Port taken = pass.add({"GatherND",
                               8,
                               {reshaped(pass, layer.inputs[0], {blocks * length, row}), places},
                               {{"batch_dims", 0}},
                               {{DType::f32, {blocks, count, row}, result.range}},
                               layer.name});
  return reshaped(pass, taken, result.shape);
}

}  // namespace ovb::rewrite

#include "trace/size_fitting.h"

#include <algorithm>
#include <set>

namespace ovb::trace {
namespace {

constexpr size_t kMaxBuildingBlocks = 64;
constexpr int64_t kLargestDivisor = 8;

// An entry of an `int[n]` argument, where one entry stands for all.
std::optional<Size> entry(const Node& node, std::string_view name, size_t index) {
  const Argument* argument = node.find(name);
  const auto* list = argument == nullptr ? nullptr : argument->get<Argument::List>();
  if (list != nullptr && !list->empty()) argument = &(*list)[std::min(index, list->size() - 1)];
  const Size* size = argument == nullptr ? nullptr : argument->get<Size>();
  return size == nullptr ? std::nullopt : std::optional(*size);
}

bool is_set(const Node& node, std::string_view name) {
  const Argument* argument = node.find(name);
  return argument != nullptr && *argument == Argument{true};
}

Size sliced_size(const Node& node, const Size& size) {
  const auto bound = [&](std::string_view name, const Size& open) {
    const Size index = entry(node, name, 0).value_or(open);
    if (index.hint() > INT32_MAX) return size;
    return index.hint() < 0 ? max(index + size, 0) : min(index, size);
  };
  return ceil_div(max(bound("end", size) - bound("start", 0), 0), entry(node, "step", 0).value_or(1));
}

Size window_count(const Node& node, const Size& size, const Size& kernel, size_t axis) {
  const Size stride = entry(node, "stride", axis).value_or(kernel);
  const Size span = entry(node, "dilation", axis).value_or(1) * (kernel - 1) + 1;
  const Size room = size + 2 * entry(node, "padding", axis).value_or(0) - span;
  return (is_set(node, "ceil_mode") ? ceil_div(room, stride) : floor_div(room, stride)) + 1;
}

}  // namespace

Ints SizeFitter::values(const Size& size) const {
  Ints out;
  for (const Ints& symbols : symbols_) out.push_back(size.evaluate(symbols));
  return out;
}

void SizeFitter::learn(const Size& size) {
  if (size.is_static()) return;
  const Ints series = values(size);
  const bool is_new = by_series_.try_emplace(series, size).second;
  if (is_new && known_.size() < kMaxBuildingBlocks) known_.emplace_back(size, series);
}

std::optional<Size> SizeFitter::fit_line(const Size& size, const Ints& known, const Ints& series,
                                         bool through_zero) const {
  const auto other = std::ranges::find_if(known, [&](int64_t value) { return value != known[0]; });
  if (other == known.end()) return std::nullopt;
  const int64_t slope = (series[static_cast<size_t>(other - known.begin())] - series[0]) / (*other - known[0]);
  const int64_t offset = series[0] - slope * known[0];
  // Any two points lie on a line, so one with both a slope and an offset takes a third.
  const bool plain = offset == 0 || (!through_zero && std::abs(slope) == 1);
  if (!plain && (through_zero || std::set(known.begin(), known.end()).size() < 3)) return std::nullopt;
  const Size line = size * slope + offset;
  return explains(line, series) ? std::optional(line) : std::nullopt;
}

std::optional<Size> SizeFitter::fit(const Ints& series) const {
  if (std::ranges::count(series, series[0]) == std::ssize(series)) return series[0];
  if (const auto known = by_series_.find(series); known != by_series_.end()) return known->second;
  for (const auto& [size, known] : known_) {
    if (auto line = fit_line(size, known, series, false)) return line;
  }
  for (size_t i = 0; i < known_.size(); ++i) {
    for (size_t j = 0; j <= i; ++j) {
      const Size& a = known_[i].first;
      const Size& b = known_[j].first;
      for (const Size& pair : {a * b, a + b, a - b}) {
        if (auto line = fit_line(pair, values(pair), series, true)) return line;
      }
    }
  }
  for (const auto& [size, known] : known_) {
    for (int64_t divisor = 2; divisor <= kLargestDivisor; ++divisor) {
      const Size down = floor_div(size, divisor);
      const Size up = ceil_div(size, divisor);
      if (explains(down, series) != explains(up, series)) return explains(down, series) ? down : up;
    }
  }
  return std::nullopt;
}

std::optional<Size> rounded_size(const Graph& graph, const Node& node, size_t dim) {
  const std::vector<ValueId> inputs = node.inputs();
  if (inputs.empty() || dim >= graph[inputs[0]].shape.size()) return std::nullopt;
  const Shape& shape = graph[inputs[0]].shape;
  if (node.op == "aten::slice") {
    const int64_t axis = entry(node, "dim", 0).value_or(0).hint();
    const bool sliced = static_cast<int64_t>(dim) == (axis < 0 ? axis + std::ssize(shape) : axis);
    return sliced ? sliced_size(node, shape[dim]) : shape[dim];
  }
  if (node.op == "aten::convolution" && dim >= 2 && !is_set(node, "transposed")) {
    return window_count(node, shape[dim], graph[inputs.at(1)].shape.at(dim), dim - 2);
  }
  if (node.op.find("_pool") != std::string::npos && node.find("kernel_size") != nullptr) {
    const size_t first = shape.size() - (node.op.find("3d") != std::string::npos ? 3 : 2);
    const std::optional<Size> kernel = dim >= first ? entry(node, "kernel_size", dim - first) : std::nullopt;
    if (kernel) return window_count(node, shape[dim], *kernel, dim - first);
  }
  return std::nullopt;
}

}  // namespace ovb::trace

#include "lower/ops/ranges.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace ovb::lower {
namespace {

// `x` and what it was computed from, element by element, in at most `depth` steps.
void collect_sources(const Value& x, int depth, std::vector<Value>& sources) {
  if (x.layer().type == "Const") return;
  sources.push_back(x);
  if (depth == 0) return;
  if (is_made_by(x, {"Add", "Subtract", "Multiply", "Divide", "Maximum"})) {
    collect_sources(x.input(0), depth - 1, sources);
    if (x.input(1).port() != x.input(0).port()) collect_sources(x.input(1), depth - 1, sources);
  } else if (is_made_by(x, {"Sqrt", "Abs", "Power", "Clamp", "Reshape", "Unsqueeze", "Broadcast"})) {
    collect_sources(x.input(0), depth - 1, sources);
  }
}

std::vector<Value> sources_of(const Value& x, int depth) {
  std::vector<Value> sources;
  collect_sources(x, depth, sources);
  return sources;
}

}  // namespace

bool is_made_by(const Value& x, std::initializer_list<std::string_view> types) {
  return std::ranges::find(types, x.layer().type) != types.end();
}

Range unless_nan(const Range& argument, const Range& result) {
  if (has_bounds(argument) && has_bounds(result)) return result;
  return result.low >= 0 ? kNonNegative : Range{};
}

Range negated(const Range& x) { return {-x.high, -x.low}; }

Range absolute(const Range& x) { return {std::max({0.0, x.low, -x.high}), x.magnitude()}; }

Range inverted(const Range& x) { return excludes_zero(x) ? unless_nan(x, {1 / x.high, 1 / x.low}) : Range{}; }

Range sum_of(const Range& a, const Range& b, DType dtype) {
  if (!is_float(dtype)) return {a.low + b.low, a.high + b.high};
  const Range joined = a.join(b);
  const Range sum = {joined.low >= 0 ? a.low + b.low : joined.low, joined.high <= 0 ? a.high + b.high : joined.high};
  // A tame value is too small to take even the largest float to infinity.
  if (!a.tame() && !b.tame()) return unless_nan({}, sum);
  return unless_nan(joined, {std::min(sum.low, sum.high), std::max(sum.low, sum.high)});
}

Range product_of(const Range& a, const Range& b) {
  if (!has_bounds(a) || !has_bounds(b)) return a.low >= 0 && b.low >= 0 ? kNonNegative : Range{};
  const auto [low, high] =
      std::ranges::minmax(std::array{a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return unless_nan({low, high}, {low, high});
}

bool has_proved_bounds(const Value& x, int depth) {
  if (!is_float(x.dtype())) return true;
  if (is_made_by(x, {"Convert", "Reshape"})) return has_proved_bounds(x.input(0), depth);
  if (depth > 0 && is_made_by(x, {"Minimum", "Maximum", "Multiply"})) {
    return has_proved_bounds(x.input(0), depth - 1) && has_proved_bounds(x.input(1), depth - 1);
  }
  return is_made_by(x, {"Const", "Clamp", "Sigmoid", "HSigmoid", "Tanh", "Sin", "Cos"});
}

bool is_representable(const Value& x) {
  // The bounds hold only if the inputs are checked, which asking any tame value brings about.
  return x.finite() || (has_bounds(x.range()) && x.builder().scalar(DType::f32, 0).finite());
}

bool is_statistic_of(const Value& statistic, const Value& x) {
  const std::vector<Value> own = sources_of(x, 2);
  for (const Value& step : sources_of(statistic, 6)) {
    if (!is_made_by(step, {"ReduceMean", "ReduceSum", "ReduceMax"})) continue;
    for (const Value& reduced : sources_of(step.input(0), 3)) {
      if (std::ranges::find(own, reduced.port(), &Value::port) != own.end()) return true;
    }
  }
  return false;
}

bool is_peak_of(const Value& peak, const Value& x) {
  return peak.layer().type == "ReduceMax" && peak.input(0).port() == x.port() && peak.rank() == x.rank();
}

}  // namespace ovb::lower

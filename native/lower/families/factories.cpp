// Tensors made from numbers alone. The `_like` and `new_` forms never read their tensor.
#include <numbers>

#include "lower/call.h"
#include "lower/ops/movement.h"
#include "lower/ops/pointwise.h"

namespace ovb::lower {
namespace {

// Up to this length a float sequence is worked out here, in double precision as eager does.
constexpr int64_t kTabulated = 4096;

Lowered zeros(const Call& call) { return full(call.builder(), call.dtype(), call.shape(), 0); }
Lowered ones(const Call& call) { return full(call.builder(), call.dtype(), call.shape(), 1); }

Lowering filled_with(std::string_view name) {
  return [name](const Call& call) -> Lowered { return expand(call.operand(name, call.dtype()), call.shape()); };
}

bool is_symbolic(const Call& call, std::string_view name) {
  const Size* size = call.has(name) ? call.argument(name).get<Size>() : nullptr;
  return size != nullptr && !size->is_static();
}

Lowered arange(const Call& call) {
  Builder& builder = call.builder();
  const Size count = call.shape()[0];
  const DType dtype = is_float(call.dtype()) ? DType::f32 : DType::i64;
  const bool symbolic = !count.is_static() || is_symbolic(call, "start") || is_symbolic(call, "step");
  const auto number = [&](std::string_view name, double absent) { return call.has(name) ? call.number(name) : absent; };

  if (dtype == DType::f32 && !symbolic && count.value() <= kTabulated) {
    std::vector<double> values(count.value());
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = number("start", 0) + (number("step", 1) * static_cast<double>(i));
    return builder.constant(dtype, {count}, values);
  }
  Value sequence = cast(iota(builder, count), dtype);
  if (is_symbolic(call, "step") || number("step", 1) != 1) sequence = sequence * call.operand("step", dtype);
  if (is_symbolic(call, "start") || number("start", 0) != 0) sequence = sequence + call.operand("start", dtype);
  return sequence;
}

// Each half counts from its own end, so that both ends are exact.
Value evenly_spaced(const Call& call) {
  if (!is_float(call.dtype())) throw Declined("an integer result is rounded from float64, which OpenVINO lacks");
  const Size count = call.shape()[0];
  const Value start = call.operand("start", DType::f32);
  if (count == 0 || count == 1) return expand(start, {count});
  const Value end = call.operand("end", DType::f32);
  const Value step = (end - start) / (count - 1);
  const Value index = cast(iota(call.builder(), count), DType::f32);
  return where(index < floor_div(count, 2), start + step * index, end - step * (count - 1 - index));
}

Lowered linspace(const Call& call) { return evenly_spaced(call); }

Lowered logspace(const Call& call) { return power(call.operand("base", DType::f32), evenly_spaced(call)); }

// first - second * cos(angle) + third * cos(2 * angle), over one turn.
Value cosine_window(const Call& call, double first, double second, double third) {
  Builder& builder = call.builder();
  const int64_t length = call.integer("window_length");
  if (length <= 1) return full(builder, DType::f32, {length}, 1);
  const bool periodic = !call.has("periodic") || call.flag("periodic");
  const double step = 2 * std::numbers::pi / static_cast<double>(periodic ? length : length - 1);
  const Value cosine = cos(cast(iota(builder, length), DType::f32) * step);
  return (first - third) + cosine * (cosine * (2 * third) - second);
}

Lowered hann_window(const Call& call) { return cosine_window(call, 0.5, 0.5, 0); }
Lowered blackman_window(const Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); }

Lowered hamming_window(const Call& call) {
  return cosine_window(call, call.has("alpha") ? call.number("alpha") : 0.54,
                       call.has("beta") ? call.number("beta") : 0.46, 0);
}

const Family kFactories = {
    {"aten::arange", arange},
    {"aten::blackman_window", blackman_window},
    {"aten::empty", zeros},
    {"aten::empty_like", zeros},
    {"aten::empty_permuted", zeros},
    {"aten::empty_strided", zeros},
    {"aten::fill", filled_with("value")},
    {"aten::full", filled_with("fill_value")},
    {"aten::full_like", filled_with("fill_value")},
    {"aten::hamming_window", hamming_window},
    {"aten::hann_window", hann_window},
    {"aten::linspace", linspace},
    {"aten::logspace", logspace},
    {"aten::new_empty", zeros},
    {"aten::new_empty_strided", zeros},
    {"aten::new_full", filled_with("fill_value")},
    {"aten::new_ones", ones},
    {"aten::new_zeros", zeros},
    {"aten::ones", ones},
    {"aten::ones_like", ones},
    {"aten::range", arange},
    {"aten::scalar_tensor", filled_with("s")},
    {"aten::zero", zeros},
    {"aten::zeros", zeros},
    {"aten::zeros_like", zeros},
};

}  // namespace
}  // namespace ovb::lower

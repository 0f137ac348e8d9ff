#include "runtime/loaded_model.h"

#include <algorithm>
#include <functional>
#include <iomanip>
#include <map>

#include "base/error.h"
#include "base/strings.h"

namespace ovb::runtime {
namespace {

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Error(OVB_CODE_INVALID_ARGUMENT, text(parts...));
}

std::string describe_endpoint(const Endpoint& endpoint) {
  if (!endpoint.sizes) return std::string(name(endpoint.dtype));
  std::vector<std::string> dims;
  for (const int64_t size : *endpoint.sizes) dims.push_back(size < 0 ? "?" : std::to_string(size));
  return text(name(endpoint.dtype), "[", strings::joined(dims), "]");
}

void check_count(const std::vector<Endpoint>& endpoints, std::string_view kind, int64_t count) {
  if (std::cmp_equal(endpoints.size(), count)) return;
  std::vector<std::string> names;
  names.reserve(endpoints.size());
  for (const Endpoint& endpoint : endpoints) names.push_back(endpoint.name);
  refuse("Expected ", names.size(), " ", kind, names.size() == 1 ? "" : "s", " (", strings::joined(names),
         "), but found ", count, ".");
}

void check_type(const Endpoint& endpoint, std::string_view kind, const Tensor& tensor) {
  const auto fits = [](int64_t expected, int64_t size) { return expected < 0 || expected == size; };
  if (dtype(tensor) != endpoint.dtype || (endpoint.sizes && !std::ranges::equal(*endpoint.sizes, sizes(tensor), fits)))
    refuse("Expected the ", kind, " `", endpoint.name, "` to be ", describe_endpoint(endpoint), ", but found ",
           describe(tensor), ".");
}

// OpenVINO computes wider integers as int32, and wraps them without a word.
Range representable(DType dtype) {
  return dtype == DType::i64 || dtype == DType::u64 || dtype == DType::u32 ? full_range(DType::i32) : Range{};
}

write::InputLimits limits_of(const Endpoint& input, const std::vector<write::InputLimits>& recorded) {
  const auto found = std::ranges::find(recorded, input.name, &write::InputLimits::name);
  write::InputLimits limits = found == recorded.end() ? write::InputLimits{input.name} : *found;
  // Another tool may have fixed the sizes since the limits were recorded.
  std::erase_if(limits.dims, [&](const write::InputLimits::Dim& dim) {
    return !input.sizes || dim.dim < 0 || dim.dim >= std::ssize(*input.sizes) ||
           (*input.sizes)[static_cast<size_t>(dim.dim)] >= 0;
  });
  const Range outer = representable(input.dtype);
  limits.values = {std::max(limits.values.low, outer.low), std::min(limits.values.high, outer.high)};
  return limits;
}

void check_values(const write::InputLimits& limits, const Tensor& tensor) {
  if (limits.values == Range{} || element_count(tensor) == 0) return;
  const Range found = range_of(tensor);
  if (found == Range{})
    refuse("Expected the input `", limits.name, "` to be finite, but found NaN or an infinity, which OpenVINO would ",
           "lose. If such inputs are normal, export the model with an example that has them.");
  if (found.within(limits.values)) return;
  if (is_float(dtype(tensor)))
    refuse("Expected the input `", limits.name, "` to have a magnitude of at most ", limits.values.magnitude(),
           ", but found ", found.magnitude(), ". OpenVINO could give a wrong result for it.");
  refuse(std::fixed, std::setprecision(0), "Expected the values of the input `", limits.name, "` to lie between ",
         limits.values.low, " and ", limits.values.high, ", but found ",
         found.low < limits.values.low ? found.low : found.high, ". OpenVINO would give a wrong result for it.");
}

bool contains(const Tensor& tensor, const void* address) {
  const auto* first = static_cast<const std::byte*>(tensor.data);
  const std::less<const void*> before;
  return !before(address, first) && before(address, first + byte_size(tensor));
}

// The inputs as OpenVINO can read them: row-major, and apart from the outputs. Copies only those that are not.
class Readable {
 public:
  Readable(std::span<const Tensor> inputs, std::span<const Tensor> outputs) : inputs_(inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tensor& input = inputs[i];
      const auto overlaps = [&](const Tensor& output) {
        return contains(input, output.data) || contains(output, input.data);
      };
      if (is_row_major(input) && std::ranges::none_of(outputs, overlaps)) continue;
      if (replaced_.empty()) replaced_.assign(inputs.begin(), inputs.end());
      replaced_[i] = row_major(dtype(input), sizes(input), copies_.emplace_back(copy_of(input)).data());
    }
  }

  std::span<const Tensor> tensors() const { return replaced_.empty() ? inputs_ : replaced_; }

 private:
  std::span<const Tensor> inputs_;
  std::vector<Tensor> replaced_;
  std::vector<Bytes> copies_;
};

}  // namespace

LoadedModel::LoadedModel(const std::filesystem::path& path, const Options& options) {
  const write::Ir ir = write::load(path);
  try {
    model_ = std::make_unique<const Model>(ir, options);
  } catch (const Error& error) {
    throw Error(error.code(), text("Cannot load ", path.string(), ". ", error.what()));
  }
  for (const Endpoint& input : inputs()) limits_.push_back(limits_of(input, ir.limits));
  has_static_outputs_ = std::ranges::all_of(outputs(), &Endpoint::is_static);
}

void LoadedModel::check_output_count(int64_t count) const { check_count(outputs(), "output", count); }

void LoadedModel::check_inputs(std::span<const Tensor> inputs) const {
  check_count(model_->inputs(), "input", std::ssize(inputs));
  for (size_t i = 0; i < inputs.size(); ++i) {
    check_type(model_->inputs()[i], "input", inputs[i]);
    check_values(limits_[i], inputs[i]);
  }
  check_varying_sizes(inputs);
}

void LoadedModel::check_varying_sizes(std::span<const Tensor> inputs) const {
  struct Use {
    std::string_view input;
    int64_t dim;
    int64_t size;
  };
  std::map<std::string_view, Use> first_uses;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (const auto& [dim, range, symbol] : limits_[i].dims) {
      const Use use{limits_[i].name, dim, sizes(inputs[i])[static_cast<size_t>(dim)]};
      if (const auto size = static_cast<double>(use.size); !Range{size, size}.within(range))
        refuse(std::fixed, std::setprecision(0), "Expected dimension ", dim, " of the input `", use.input,
               "` to lie between ", range.low, " and ", range.high, ", but found ", describe(inputs[i]),
               ". Export the model with a wider range.");
      const Use& first = first_uses.try_emplace(symbol, use).first->second;
      if (first.size != use.size)
        refuse("Expected dimension ", dim, " of the input `", use.input, "` to be ", first.size, ", like dimension ",
               first.dim, " of `", first.input, "`, but found ", describe(inputs[i]), ".");
    }
  }
}

void LoadedModel::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  check_output_count(std::ssize(outputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Endpoint& endpoint = model_->outputs()[i];
    check_type(endpoint, "output", outputs[i]);
    if (!is_row_major(outputs[i]))
      refuse("Expected the output `", endpoint.name, "` in row-major order, but found other strides.");
  }
  if (has_static_outputs_) {
    check_inputs(inputs);
    model_->run(Readable(inputs, outputs).tensors(), outputs);
    return;
  }
  const std::vector<Result> results = run(inputs);
  for (size_t i = 0; i < outputs.size(); ++i)
    if (!std::ranges::equal(sizes(results[i].tensor), sizes(outputs[i])))
      refuse("Expected the output `", model_->outputs()[i].name, "` to be ", describe(results[i].tensor),
             ", but found ", describe(outputs[i]), ".");
  for (size_t i = 0; i < outputs.size(); ++i)
    std::copy_n(results[i].memory.data(), byte_size(outputs[i]), static_cast<std::byte*>(outputs[i].data));
}

std::vector<Result> LoadedModel::run(std::span<const Tensor> inputs) const {
  check_inputs(inputs);
  const Readable readable(inputs, {});
  if (!has_static_outputs_) return model_->run(readable.tensors());
  std::vector<Result> results;
  std::vector<Tensor> tensors;
  for (const Endpoint& output : outputs())
    tensors.push_back(results.emplace_back(row_major(output.dtype, output.sizes.value_or(Ints()), nullptr)).tensor);
  model_->run(readable.tensors(), tensors);
  return results;
}

}  // namespace ovb::runtime

#include "runtime/loaded_model.h"

#include <algorithm>
#include <functional>
#include <iomanip>
#include <map>

#include "base/error.h"
#include "base/strings.h"
#include "base/tensor_data.h"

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
  require_data(tensor);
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

bool overlap(const Tensor& a, const Tensor& b) {
  return byte_size(a) > 0 && byte_size(b) > 0 && (contains(a, b.data) || contains(b, a.data));
}

// The inputs as OpenVINO can read them: row-major, and apart from the outputs. Copies only those that are not.
class Readable {
 public:
  Readable(std::span<const Tensor> inputs, std::span<const Tensor> outputs) : inputs_(inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tensor& input = inputs[i];
      const auto overlaps = [&](const Tensor& output) { return overlap(input, output); };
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

LoadedModel::LoadedModel(ModelFile file)
    : model_(std::move(file.model)), notes_(std::move(file.notes)), outputs_(model_->outputs()) {
  for (size_t i = 0; i < notes_.checks.size(); ++i, outputs_.pop_back()) {
    if (outputs_.empty() || outputs_.back().dtype != DType::boolean || outputs_.back().sizes != Ints())
      throw Error(OVB_CODE_FILE,
                  "Expected the checks that the file lists, but found other outputs. Export the model again.");
  }
  for (const Endpoint& input : inputs()) limits_.push_back(limits_of(input, notes_.limits));
  has_static_outputs_ = std::ranges::all_of(outputs_, &Endpoint::is_static);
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

void LoadedModel::check_answers(std::span<const Tensor> all_outputs) const {
  for (size_t i = 0; i < notes_.checks.size(); ++i)
    if (*static_cast<const uint8_t*>(all_outputs[outputs_.size() + i].data) == 0)
      refuse("Expected inputs for which the model gives PyTorch's result, but found that ", notes_.checks[i], ".");
}

void LoadedModel::run_static(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  if (notes_.checks.empty()) return model_->run(inputs, outputs);
  std::vector<uint8_t> answers(notes_.checks.size());
  std::vector<Tensor> all(outputs.begin(), outputs.end());
  for (uint8_t& answer : answers) all.push_back(row_major(DType::boolean, {}, &answer));
  model_->run(inputs, all);
  check_answers(all);
}

void LoadedModel::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  check_output_count(std::ssize(outputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    check_type(outputs_[i], "output", outputs[i]);
    if (!is_row_major(outputs[i]))
      refuse("Expected the output `", outputs_[i].name, "` in row-major order, but found other strides.");
    for (size_t j = 0; j < i; ++j)
      if (overlap(outputs[i], outputs[j]))
        refuse("Expected the outputs `", outputs_[j].name, "` and `", outputs_[i].name,
               "` to lie apart, but found that they share memory.");
  }
  check_inputs(inputs);
  const Readable readable(inputs, outputs);
  if (has_static_outputs_) return run_static(readable.tensors(), outputs);
  model_->run_and_read(readable.tensors(), [&](std::span<const Tensor> found) {
    check_answers(found);
    for (size_t i = 0; i < outputs.size(); ++i)
      if (!std::ranges::equal(sizes(found[i]), sizes(outputs[i])))
        refuse("Expected the output `", outputs_[i].name, "` to be ", describe(found[i]), ", but found ",
               describe(outputs[i]), ".");
    for (size_t i = 0; i < outputs.size(); ++i) copy_values(found[i], outputs[i]);
  });
}

std::vector<Result> LoadedModel::run(std::span<const Tensor> inputs) const {
  check_inputs(inputs);
  const Readable readable(inputs, {});
  std::vector<Result> results;
  if (has_static_outputs_) {
    std::vector<Tensor> tensors;
    tensors.reserve(outputs_.size());
    for (const Endpoint& output : outputs_)
      tensors.push_back(results.emplace_back(row_major(output.dtype, output.sizes.value_or(Ints()), nullptr)).tensor);
    run_static(readable.tensors(), tensors);
    return results;
  }
  model_->run_and_read(readable.tensors(), [&](std::span<const Tensor> found) {
    check_answers(found);
    for (const Tensor& output : found.first(outputs_.size())) copy_values(output, results.emplace_back(output).tensor);
  });
  return results;
}

}  // namespace ovb::runtime

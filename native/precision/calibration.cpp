#include "precision/calibration.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace ovb::precision {
namespace {

// More data than this changes the ranges no further. Large batches still give a few samples.
constexpr int64_t kMaxSamples = 320;
constexpr int64_t kMaxRows = 2048;
constexpr int64_t kLeastSamples = 8;
constexpr int64_t kHeldOutPeriod = 4;
// Fewer say too little about the ranges, and about how the error varies from input to input.
constexpr int64_t kLeastRows = 16;
constexpr int64_t kLeastHeldOutRows = kLeastRows / kHeldOutPeriod;
constexpr size_t kMaxKeptBytes = size_t{256} << 20;
constexpr int kMaxRepeats = 4;

Gate::Terms rehearsal_terms(const Options& options) {
  Gate::Terms terms = first_terms(options, true, false);
  terms.rehearsal = true;
  return terms;
}

// An attention mask holds -inf on purpose.
bool is_mask(const Tensor& tensor) {
  if (dtype(tensor) != DType::f32) return false;
  const Bytes values = copy_of(tensor);
  return std::ranges::all_of(values.as<float>(), [](float value) { return value == 0 || value == -kInfinity; });
}

// Each input of a batch counts on its own, if the output has a row for each.
void add_by_row(Errors& errors, size_t output, const Tensor& actual, const Tensor& expected, int64_t rows) {
  if (actual.rank == 0 || actual.sizes[0] != rows || describe(actual) != describe(expected))
    return errors.add(output, actual, expected);
  const auto row_of = [](Tensor tensor, int64_t row) {
    tensor.sizes[0] = 1;
    tensor.data = static_cast<std::byte*>(tensor.data) + row * tensor.strides[0] * item_size(dtype(tensor));
    return tensor;
  };
  for (int64_t row = 0; row < rows; ++row) errors.add(output, row_of(actual, row), row_of(expected, row));
}

}  // namespace

Calibration::Calibration(const Options& options) : gate_(std::make_shared<Gate>(options, rehearsal_terms(options))) {}

ovb_sample_use Calibration::offer(std::span<const Tensor> inputs) {
  if (!is_streaming_) throw Error(OVB_CODE_INVALID_ARGUMENT, "Expected no sample after the stream has ended.");
  const bool observes = gate_->considers(Precision::int8);
  const bool is_full = kept_bytes_ > kMaxKeptBytes && kept_.size() > 1;
  const int64_t share = observes ? 1 : kHeldOutPeriod;  // Without ranges to set, every sample is kept.
  if (samples_ * share >= kMaxSamples || (rows_ * share >= kMaxRows && samples_ * share >= kLeastSamples) ||
      (is_full && !observes))
    return OVB_SAMPLE_USE_ENOUGH;

  const int64_t rows = inputs.empty() || inputs[0].rank == 0 ? 1 : inputs[0].sizes[0];
  const int64_t index = samples_++;
  for (size_t i = 0; index >= 0 && i < inputs.size(); ++i) {
    if (element_count(inputs[i]) == 0) continue;
    const Range range = range_of(inputs[i]);
    if (range == Range{} && !is_mask(inputs[i])) {
      throw Error(OVB_CODE_INVALID_ARGUMENT,
                  text("Expected `calibration` to hold finite values, but found NaN or an infinity in tensor ", i,
                       " of sample ", index, ". Leave such samples out."));
    }
    if (ranges_.size() <= i) ranges_.resize(i + 1, {kInfinity, -kInfinity});
    ranges_[i] = ranges_[i].join(range);
    if (!gate_->options().cache_dir.empty()) digest_ = digest_ * 31 + digest(inputs[i]);
  }
  if (index >= 0) rows_ += rows;

  const bool keeps = index < 0 || !observes || (index % kHeldOutPeriod == 1 && !is_full);
  gate_->prepare(keeps ? Gate::Task::refer : Gate::Task::observe);
  if (!keeps) {
    observed_rows_ += rows;
    return OVB_SAMPLE_USE_RUN;
  }
  kept_.push_back({rows});
  for (const Tensor& input : inputs) kept_bytes_ += runtime::byte_size(input);
  return OVB_SAMPLE_USE_KEEP;
}

bool Calibration::take(std::span<const Tensor> outputs, std::optional<double> metric, int64_t traces) {
  if (kept_.empty() || gate_->verdict())
    throw Error(OVB_CODE_INVALID_ARGUMENT, "Expected outputs only after a sample.");
  if (std::exchange(traces_, traces) != traces && ++repeats_ < kMaxRepeats) return false;
  repeats_ = 0;
  if (!is_streaming_) {
    compare(outputs, metric);
  } else if (gate_->task() == Gate::Task::refer) {
    for (const Tensor& output : outputs) {
      runtime::Result& copy = kept_.back().outputs.emplace_back(row_major(dtype(output), sizes(output), nullptr));
      copy.tensor.data = (copy.memory = copy_of(output)).data();
      kept_bytes_ += copy.memory.size();
    }
  }
  return true;
}

void Calibration::compare(std::span<const Tensor> outputs, std::optional<double> metric) {
  const size_t sample = sample_at(pass_.position++);
  gate_->pause_timing();
  if (gate_->task() == Gate::Task::rank) return;
  // The waiting call may be a warm-up on noise, so it has a say only if no sample could be held out.
  const bool counts = sample > 0 || kept_.size() == 1;
  const auto& [rows, expected] = kept_[sample];
  Errors own;
  for (size_t i = 0; i < std::max(outputs.size(), expected.size()); ++i) {
    const Tensor missing = row_major(DType::c128, Ints{0}, nullptr);
    const Tensor& ours = i < outputs.size() ? outputs[i] : missing;
    const Tensor& theirs = i < expected.size() ? expected[i].tensor : missing;
    own.add(i, ours, theirs);
    if (counts) add_by_row(pass_.errors, i, ours, theirs, rows);
  }
  if (std::isfinite(own.worst())) pass_.worst_sample = std::max(pass_.worst_sample, own.worst());
  if (!counts || !metric) return;
  pass_.metric += *metric * static_cast<double>(rows);
  pass_.metric_rows += static_cast<double>(rows);
}

void Calibration::require_enough() const {
  if (samples_ <= 0 || ranges_.empty()) {
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                "Expected `calibration` to hold sample inputs, but found it empty. An iterator can be read only once.");
  }
  if (std::ranges::all_of(ranges_, [](const Range& range) { return range.low >= range.high; })) {
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                "Expected `calibration` to hold typical inputs, but found its tensors constant, which says nothing "
                "about their ranges. Pass real data.");
  }
  const int64_t held_out = kept_.size() == 1 ? kept_[0].rows : rows_ - observed_rows_;
  if (gate_->considers(Precision::int8) && std::isfinite(gate_->terms().max_error) &&
      (rows_ < kLeastRows || held_out < kLeastHeldOutRows)) {
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                text("Expected `calibration` to hold at least ", kLeastRows, " inputs, with ", kLeastHeldOutRows,
                     " to measure the error of int8 on, but found ", rows_, ", with ", held_out,
                     ". Pass a few hundred in several batches, or set `max_error` to infinity to take any error."));
  }
}

void Calibration::end_stream() {
  require_enough();
  is_streaming_ = false;
  const std::string ranges = observed_rows_ == 0 ? "" : text(" (", observed_rows_, " others set its ranges)");
  gate_->start(
      kept_.size() == 1 ? "the first call's inputs" + ranges : text(rows_ - observed_rows_, " held-out inputs", ranges),
      digest_);
}

size_t Calibration::pass_length() const {
  if (gate_->task() == Gate::Task::measure) return kept_.size();
  const auto affordable = static_cast<size_t>(Gate::kMaxSwitches / gate_->switch_count());
  return std::clamp<size_t>(kept_.size() - 1, 1, affordable);
}

size_t Calibration::sample_at(size_t position) const {
  return gate_->task() == Gate::Task::rank && kept_.size() > 1 ? position + 1 : position;
}

std::optional<size_t> Calibration::next() {
  if (is_streaming_) end_stream();
  if (!gate_->verdict() && pass_.position > 0 && (pass_.position >= pass_length() || gate_->is_too_slow())) {
    const Pass done = std::exchange(pass_, {});
    if (gate_->task() == Gate::Task::measure && done.position == kept_.size())
      worst_samples_[gate_->precision()] = done.worst_sample;
    if (done.metric_rows > 0)
      gate_->judge(done.metric / done.metric_rows);
    else
      gate_->judge(done.errors.worst(), done.errors.bound());
  }
  if (!gate_->verdict()) return sample_at(pass_.position);
  kept_.clear();  // A host keeps a finished calibration for as long as its model.
  return std::nullopt;
}

std::string Calibration::progress() const {
  if (is_streaming_) return text("calibrating: ", rows_, " inputs");
  if (gate_->verdict()) return "calibrated";
  return text(gate_->progress(), ": ", pass_.position + 1, "/", pass_length());
}

Finding Calibration::finding() const {
  if (!gate_->verdict()) throw Error(OVB_CODE_INVALID_ARGUMENT, "Expected a calibration that has run to its end.");
  const Verdict& verdict = *gate_->verdict();
  const auto worst = worst_samples_.find(verdict.recipe.precision);
  return {verdict, gate_->terms().statistics,
          std::max(gate_->options().max_error, worst == worst_samples_.end() ? 0 : kSpread * worst->second)};
}

}  // namespace ovb::precision

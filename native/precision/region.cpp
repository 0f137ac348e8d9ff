#include "precision/region.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/error.h"
#include "precision/errors.h"
#include "write/survey.h"

namespace ovb::precision {
namespace {

// The contenders take turns in blocks, of which the first run warms the caches.
constexpr int kTurns = 3;
constexpr int kLeastRunsInBlock = 2;
constexpr std::chrono::milliseconds kBlock(10);

void copy_results(std::span<const runtime::Result> results, std::span<const Tensor> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (describe(results[i].tensor) != describe(outputs[i])) {
      throw Error(OVB_CODE_OPENVINO, text("Expected output ", i, " to be ", describe(outputs[i]),
                                          ", but OpenVINO gave ", describe(results[i].tensor), "."));
    }
    std::copy_n(results[i].memory.data(), runtime::byte_size(outputs[i]), static_cast<std::byte*>(outputs[i].data));
  }
}

double quickest(const runtime::Model& model, std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  using Clock = std::chrono::steady_clock;
  Clock::duration least = Clock::duration::max();
  const Clock::time_point end = Clock::now() + kBlock;
  for (int run = 0; run < kLeastRunsInBlock || Clock::now() < end; ++run) {
    const Clock::time_point start = Clock::now();
    model.run(inputs, outputs);
    least = std::min(least, Clock::now() - start);
  }
  return std::chrono::duration<double>(least).count();
}

// A small error seldom shows in an index or a flag, so the floats that those come from are outputs too.
void expose_floats(Network& network) {
  std::vector<Port> pending;
  for (const Network::End& output : network.outputs)
    if (!is_float(network.type(output.port).dtype)) pending.push_back(output.port);
  std::set<Port> exposed;
  for (std::set<Port> seen; !pending.empty();) {
    const Port port = pending.back();
    pending.pop_back();
    const Layer& layer = network.layers[static_cast<size_t>(port.layer)];
    if (!seen.insert(port).second || write::is_product(layer) || layer.type == "ShapeOf") continue;
    for (const Port input : layer.inputs) {
      const bool is_rounded_off = is_float(network.type(input).dtype) && !is_float(network.type(port).dtype);
      const bool is_computed = !network.layers[static_cast<size_t>(input.layer)].inputs.empty();
      if (is_rounded_off && is_computed && exposed.insert(input).second) network.outputs.push_back({"exposed", input});
      pending.push_back(input);
    }
  }
}

}  // namespace

Region::Region(Survey survey, std::shared_ptr<Gate> gate, Compile compile)
    : gate_(std::move(gate)), quantizer_(std::move(survey), gate_->terms().statistics), compile_(std::move(compile)) {}

void Region::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, bool is_verifying) {
  const Gate::Task task = gate_->task();
  if (task == Gate::Task::observe || task == Gate::Task::refer)
    return observe(inputs, outputs, task == Gate::Task::observe && !is_verifying);
  if (is_rehearsal() && is_verifying) return float_model()->run(inputs, outputs);
  observer_.reset();
  observing_model_.reset();
  if (task == Gate::Task::rank) return rank(inputs, outputs);
  switched_model_.reset();
  if (gate_->is_timing()) time(inputs, outputs);
  if (is_verifying) model()->run(inputs, outputs);  // As in the trial of any plan, the second run is judged.
  model()->run(inputs, outputs);
}

std::vector<bool> Region::low_sites() const {
  std::vector<bool> low;
  for (const Site& site : quantizer_.survey().sites) low.push_back(gate_->is_low(site));
  return low;
}

Network Region::network() { return quantizer_.lowered(gate_->precision(), low_sites()); }

Region::Model Region::float_model() {
  if (float_model_ == nullptr) float_model_ = compile_(quantizer_.survey().network);
  return float_model_;
}

Region::Model Region::model() {
  std::pair recipe(gate_->precision(), low_sites());
  if (std::ranges::count(recipe.second, true) == 0) return float_model();
  if (low_model_ == nullptr || recipe != low_recipe_) {
    low_model_.reset();
    low_model_ = compile_(network());
    low_recipe_ = std::move(recipe);
  }
  return low_model_;
}

// A dump shows the network that was compiled last, which may be one that has lost.
Region::Model Region::final_model() { return gate_->options().dump_dir.empty() ? model() : compile_(network()); }

void Region::observe(std::span<const Tensor> inputs, std::span<const Tensor> outputs, bool records) {
  if (!gate_->considers(Precision::int8)) return float_model()->run(inputs, outputs);
  if (observing_model_ == nullptr)
    observing_model_ = runtime::Model::compile(observer_.emplace(quantizer_.survey()).network(), gate_->options());
  const std::vector<runtime::Result> results = observing_model_->run(inputs);
  copy_results(results, outputs);
  if (records) observer_.value().record(std::span(results).subspan(outputs.size()), *gate_->terms().statistics);
}

void Region::time(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  const Model low = model();
  const Model full = float_model();
  double seconds = kInfinity;
  double float_seconds = kInfinity;
  for (int turn = 0; turn < kTurns; ++turn) {
    float_seconds = std::min(float_seconds, quickest(*full, inputs, outputs));
    seconds = std::min(seconds, quickest(*low, inputs, outputs));
  }
  gate_->add_times(low == full ? float_seconds : seconds, float_seconds);
}

void Region::rank(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  const std::vector<Site>& sites = quantizer_.survey().sites;
  const std::vector<bool> low = low_sites();
  const int64_t low_count = std::ranges::count(low, true);
  if (low_count == 0) return float_model()->run(inputs, outputs);
  const int64_t count = std::min(low_count, Gate::kMaxSwitches);
  Ints switches;
  for (int64_t position = 0; const bool is_low : low) switches.push_back(is_low ? position++ * count / low_count : -1);
  if (switched_model_ == nullptr) {
    Network network = quantizer_.switched(gate_->precision(), switches, count);
    expose_floats(network);
    switched_model_ = runtime::Model::compile(std::move(network), gate_->options());
  }

  std::vector<uint8_t> flags(static_cast<size_t>(count));
  std::vector<Tensor> given(inputs.begin(), inputs.end());
  given.push_back(row_major(DType::boolean, Ints{count}, flags.data()));
  const std::vector<runtime::Result> reference = switched_model_->run(given);
  copy_results(reference, outputs);
  for (int64_t which = 0; which < count; ++which) {
    std::ranges::fill(flags, 0);
    flags[static_cast<size_t>(which)] = 1;
    const std::vector<runtime::Result> results = switched_model_->run(given);
    Errors errors;
    for (size_t i = 0; i < results.size(); ++i)
      if (is_float(dtype(results[i].tensor))) errors.add(i, results[i].tensor, reference[i].tensor);
    const double each = std::pow(errors.worst(), 2) / static_cast<double>(std::ranges::count(switches, which));
    for (size_t site = 0; site < sites.size(); ++site)
      if (switches[site] == which) gate_->add_sensitivity(sites[site].key, each);
  }
}

}  // namespace ovb::precision

#include "train/gradient_check.h"

#include <algorithm>
#include <cmath>

namespace ovb::train {
namespace {

constexpr double kKinkError = 2e-2;  // Of the gradient's norm.
constexpr double kNoise = 1e-5;      // In each element, of the largest element of any gradient.

}  // namespace

GradientCheck::GradientCheck(const trace::Trace& trace) : trace_(&trace) {
  for (const trace::Result& result : trace.results) {
    const double magnitude = trace.gradients.contains(result.value) ? range_of(result.eager).magnitude() : 0;
    if (std::isfinite(magnitude)) largest_ = std::max(largest_, magnitude);
  }
  std::map<ValueId, ValueId> means;  // By the running variance.
  for (const Node& node : trace.graph.nodes) {
    if (node.op.find("batch_norm") != std::string::npos && node.written_results.size() == 2)
      means[node.results.at(node.written_results[1])] = node.results.at(node.written_results[0]);
  }
  for (const trace::Result& result : trace.results) {
    if (means.contains(result.value)) variances_[means[result.value]] = result.eager;
  }
}

std::optional<std::string> GradientCheck::difference(const Tensor& actual, const trace::Result& expected) const {
  std::optional<std::string> why = ovb::difference(actual, expected.eager);
  const bool comparable = dtype(actual) == DType::f32 && describe(actual) == describe(expected.eager);
  const bool is_mean = variances_.contains(expected.value);
  if (!why || !comparable || !(is_mean || trace_->gradients.contains(expected.value))) return why;

  const Bytes our_bytes = copy_of(actual);
  const Bytes their_bytes = copy_of(expected.eager);
  const auto ours = our_bytes.as<float>();
  const auto theirs = their_bytes.as<float>();
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    const double wanted = theirs[i];
    error += (ours[i] - wanted) * (ours[i] - wanted);
    norm += wanted * wanted;
  }
  const double allowed = is_mean ? kNoise * std::sqrt(range_of(variances_.at(expected.value)).low)
                                 : kKinkError * std::sqrt(norm) + kNoise * largest_ * std::sqrt(ours.size());
  return std::isfinite(error) && std::sqrt(error) <= allowed ? std::nullopt : why;
}

}  // namespace ovb::train

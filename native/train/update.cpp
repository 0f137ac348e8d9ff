#include "train/update.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/vectorised.h"

namespace ovb::train {
namespace {

constexpr int64_t kElementsPerThread = 1 << 18;  // Starting a thread costs about a tenth of updating these.
constexpr double kNormEpsilon = 1e-6;            // As in clip_grad_norm_.

struct Span {
  int64_t start;
  int64_t count;
};

bool is_adam(const ovb_update& update) { return update.rule == OVB_RULE_ADAM || update.rule == OVB_RULE_ADAMW; }

void validate(const ovb_update& update) {
  if (!is_adam(update) && update.rule != OVB_RULE_SGD && update.rule != OVB_RULE_NESTEROV)
    throw Error(OVB_CODE_INVALID_ARGUMENT, text("Expected an ovb_rule, but found ", update.rule, "."));
  const bool has_state = !is_adam(update) || (update.average != nullptr && update.squares != nullptr);
  if (update.count < 0 || (update.count > 0 && (update.weight == nullptr || update.gradient == nullptr || !has_state)))
    throw Error(OVB_CODE_INVALID_ARGUMENT, "Expected a weight, its gradient and its state, but found NULL.");
}

OVB_VECTORISED double sum_of_squares(const float* values, int64_t count) {
  constexpr int64_t kLanes = 16;  // A single sum could not be vectorised, since that changes its rounding.
  std::array<double, kLanes> sums{};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane) sums[lane] += double{values[i + lane]} * values[i + lane];
  }
  for (; i < count; ++i) sums[0] += double{values[i]} * values[i];
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

// One loop does all that an element needs, so that fetching it overlaps with the square roots of the others.
// `change` gets the direction, which has the sign and any weight decay but AdamW's, and gives the new weight.
template <class Change>
[[gnu::always_inline]] inline void for_each_weight(const ovb_update& update, Span span, const Change& change) {
  float* weight = update.weight;
  const float* gradient = update.gradient;
  const float sign = update.maximize != 0 ? -1 : 1;
  const auto decay = static_cast<float>(update.rule == OVB_RULE_ADAMW ? 0 : update.weight_decay);
  const int64_t end = span.start + span.count;
  for (int64_t i = span.start; i < end; ++i) {
    const float direction = sign * gradient[i];
    weight[i] = change(i, weight[i], decay != 0 ? direction + decay * weight[i] : direction);
  }
}

OVB_VECTORISED void descend(const ovb_update& update, Span span) {
  float* average = update.average;
  const auto rate = static_cast<float>(update.learning_rate);
  if (average == nullptr)
    return for_each_weight(update, span, [=](int64_t, float weight, float slope) { return weight - rate * slope; });
  const auto momentum = static_cast<float>(update.momentum);
  const auto share = static_cast<float>(1 - update.dampening);
  const bool looks_ahead = update.rule == OVB_RULE_NESTEROV;
  for_each_weight(update, span, [=](int64_t i, float weight, float slope) {
    const float mean = average[i] = average[i] * momentum + share * slope;
    return weight - rate * (looks_ahead ? slope + momentum * mean : mean);
  });
}

OVB_VECTORISED void adapt(const ovb_update& update, Span span) {
  const double step = update.counter != nullptr ? *update.counter : static_cast<double>(update.step);
  const auto rate = static_cast<float>(update.learning_rate / (1 - std::pow(update.momentum, step)));
  const auto correction = static_cast<float>(1 / std::sqrt(1 - std::pow(update.beta2, step)));
  const auto kept =
      static_cast<float>(update.rule == OVB_RULE_ADAMW ? 1 - update.learning_rate * update.weight_decay : 1);
  const auto share = static_cast<float>(1 - update.momentum);
  const auto beta2 = static_cast<float>(update.beta2);
  const auto square_share = static_cast<float>(1 - update.beta2);
  const auto epsilon = static_cast<float>(update.epsilon);
  const auto scaled_by = [=, average = update.average, squares = update.squares](auto chosen_square) {
    return [=](int64_t i, float weight, float slope) {
      const float mean = average[i] += share * (slope - average[i]);
      const float square = squares[i] = squares[i] * beta2 + square_share * slope * slope;
      return weight * kept - rate * mean / (std::sqrt(chosen_square(i, square)) * correction + epsilon);
    };
  };
  float* largest = update.largest_squares;
  if (largest == nullptr) return for_each_weight(update, span, scaled_by([](int64_t, float square) { return square; }));
  for_each_weight(update, span, scaled_by([=](int64_t i, float square) {
                    return largest[i] = square <= largest[i] ? largest[i] : square;
                  }));
}

void update_span(const ovb_update& update, Span span, float clip) {
  if (clip != 1) {
    for (float& slope : std::span(update.gradient + span.start, span.count)) slope *= clip;
  }
  is_adam(update) ? adapt(update, span) : descend(update, span);
}

// Gives each thread its own part of every weight.
template <class Work>
void share_out(std::span<const ovb_update> updates, int64_t threads, const Work& work) {
  const auto run = [&](int64_t thread) {
    for (const ovb_update& update : updates) {
      const int64_t start = update.count * thread / threads;
      work(thread, update, Span{start, update.count * (thread + 1) / threads - start});
    }
  };
  std::vector<std::jthread> helpers;
  for (int64_t thread = 1; thread < threads; ++thread) {
    try {
      helpers.emplace_back(run, thread);
    } catch (const std::system_error&) {
      run(thread);  // Half an update must never be left behind.
    }
  }
  run(0);
}

}  // namespace

double update_weights(std::span<const ovb_update> updates, double max_norm, int64_t threads) {
  int64_t elements = 0;
  for (const ovb_update& update : updates) {
    validate(update);
    elements += update.count;
  }
  threads = std::max<int64_t>(std::min(threads, elements / kElementsPerThread), 1);

  double norm = 0;
  float clip = 1;
  if (max_norm >= 0) {
    std::vector<double> sums(static_cast<size_t>(threads));
    share_out(updates, threads, [&](int64_t thread, const ovb_update& update, Span span) {
      sums[static_cast<size_t>(thread)] += sum_of_squares(update.gradient + span.start, span.count);
    });
    norm = std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0));
    clip = static_cast<float>(std::min(max_norm / (norm + kNormEpsilon), 1.0));  // In this order it keeps a NaN.
  }
  for (const ovb_update& update : updates) {
    if (update.counter != nullptr) *update.counter += 1;
  }
  share_out(updates, threads, [&](int64_t, const ovb_update& update, Span span) { update_span(update, span, clip); });
  return norm;
}

}  // namespace ovb::train

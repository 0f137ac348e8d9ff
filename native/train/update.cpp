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

// The simple loops below go over one block after another, which stays in the first-level cache between them.
constexpr int64_t kBlock = 512;
constexpr int64_t kElementsPerThread = 1 << 18;  // Starting a thread costs about a tenth of updating these.
constexpr double kNormEpsilon = 1e-6;            // As in clip_grad_norm_.

using Block = std::array<float, kBlock>;

struct Span {
  int64_t start;
  int64_t count;
};

void validate(const ovb_update& update) {
  const bool is_adam = update.rule == OVB_RULE_ADAM || update.rule == OVB_RULE_ADAMW;
  if (!is_adam && update.rule != OVB_RULE_SGD && update.rule != OVB_RULE_NESTEROV)
    throw Error(OVB_CODE_INVALID_ARGUMENT, text("Expected an ovb_rule, but found ", update.rule, "."));
  const bool has_state = !is_adam || (update.average != nullptr && update.squares != nullptr);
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

// The clipped gradient, with its sign and with the weight decay that is not AdamW's.
OVB_VECTORISED void find_direction(const ovb_update& update, Span span, float clip, float* __restrict direction) {
  float* gradient = update.gradient + span.start;
  const float* weight = update.weight + span.start;
  const float sign = update.maximize != 0 ? -1 : 1;
  const auto decay = static_cast<float>(update.rule == OVB_RULE_ADAMW ? 0 : update.weight_decay);
  if (clip != 1) {
    for (int64_t i = 0; i < span.count; ++i) gradient[i] *= clip;
  }
  for (int64_t i = 0; i < span.count; ++i) direction[i] = sign * gradient[i];
  if (decay != 0) {
    for (int64_t i = 0; i < span.count; ++i) direction[i] += decay * weight[i];
  }
}

OVB_VECTORISED void descend(const ovb_update& update, Span span, float* __restrict direction) {
  if (update.average != nullptr) {
    float* average = update.average + span.start;
    const auto momentum = static_cast<float>(update.momentum);
    const auto share = static_cast<float>(1 - update.dampening);
    const bool looks_ahead = update.rule == OVB_RULE_NESTEROV;
    for (int64_t i = 0; i < span.count; ++i) {
      average[i] = average[i] * momentum + share * direction[i];
      direction[i] = looks_ahead ? direction[i] + momentum * average[i] : average[i];
    }
  }
  float* weight = update.weight + span.start;
  const auto rate = static_cast<float>(update.learning_rate);
  for (int64_t i = 0; i < span.count; ++i) weight[i] -= rate * direction[i];
}

// What Adam works out once for each weight and step.
struct AdamScalars {
  AdamScalars(const ovb_update& update, double step)
      : rate(static_cast<float>(update.learning_rate / (1 - std::pow(update.momentum, step)))),
        correction(static_cast<float>(1 / std::sqrt(1 - std::pow(update.beta2, step)))),
        kept(static_cast<float>(update.rule == OVB_RULE_ADAMW ? 1 - update.learning_rate * update.weight_decay : 1)) {}

  float rate;
  float correction;
  float kept;
};

OVB_VECTORISED void adapt(const ovb_update& update, Span span, AdamScalars scalars, const float* __restrict direction) {
  float* __restrict weight = update.weight + span.start;
  float* __restrict average = update.average + span.start;
  float* squares = update.squares + span.start;
  const auto share = static_cast<float>(1 - update.momentum);
  const auto beta2 = static_cast<float>(update.beta2);
  const auto square_share = static_cast<float>(1 - update.beta2);
  const auto epsilon = static_cast<float>(update.epsilon);
  for (int64_t i = 0; i < span.count; ++i) {
    average[i] += share * (direction[i] - average[i]);
    squares[i] = squares[i] * beta2 + square_share * direction[i] * direction[i];
  }
  if (update.largest_squares != nullptr) {
    float* largest = update.largest_squares + span.start;
    for (int64_t i = 0; i < span.count; ++i) largest[i] = squares[i] <= largest[i] ? largest[i] : squares[i];
    squares = largest;
  }
  for (int64_t i = 0; i < span.count; ++i) {
    const float scale = std::sqrt(squares[i]) * scalars.correction + epsilon;
    weight[i] = weight[i] * scalars.kept - scalars.rate * average[i] / scale;
  }
}

void update_span(const ovb_update& update, Span span, float clip) {
  const bool is_adam = update.rule == OVB_RULE_ADAM || update.rule == OVB_RULE_ADAMW;
  const AdamScalars scalars(update, update.counter != nullptr ? *update.counter : static_cast<double>(update.step));
  Block direction;  // NOLINT(cppcoreguidelines-pro-type-member-init): it is written before it is read.
  for (int64_t done = 0; done < span.count; done += kBlock) {
    const Span block{span.start + done, std::min(kBlock, span.count - done)};
    find_direction(update, block, clip, direction.data());
    is_adam ? adapt(update, block, scalars, direction.data()) : descend(update, block, direction.data());
  }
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

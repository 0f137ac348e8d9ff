#include "function/race.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

namespace ovb::function {
namespace {

// Fewer calls than this lose less than their compile has cost. Children settle before their parent is timed.
constexpr int64_t kChildsPatience = 512;
constexpr int64_t kPatience = 600;
constexpr int64_t kStepsPatience = 32;
constexpr int64_t kIdleStreak = 16;
constexpr int64_t kEagerTerm = 4096;
constexpr int64_t kSpotCheckPeriod = 32;
constexpr int64_t kCompiledTerm = 1 << 16;
constexpr size_t kLaps = 15;
constexpr size_t kLapsOfClearLoser = 3;
constexpr double kClearLoss = 1.5;
// Beside a longer call the host's share is small, and an eager one would be felt.
constexpr double kLongestSeconds = 2e-3;
constexpr int kSignificantBits = 4;

struct Latest {
  const Race* race = nullptr;
  int64_t key = 0;
};
thread_local Latest latest;

int64_t key_of(int64_t elements, bool gradients) {
  const auto count = static_cast<uint64_t>(elements);
  const int dropped = std::max(static_cast<int>(std::bit_width(count)) - kSignificantBits, 0);
  return static_cast<int64_t>((count >> dropped << dropped) * 2 + (gradients ? 1 : 0));
}

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

// Calls in a lower precision do not take turns with the framework's, whose results are visibly different.
Race::Race(const Options& options, const Race* parent)
    : measures_(options.precision == Precision::f32 && !options.profile),
      trains_(parent != nullptr ? parent->trains_ : std::make_shared<std::atomic<bool>>(false)),
      patience_(parent != nullptr ? kChildsPatience : kPatience),
      longest_seconds_(kLongestSeconds) {}

void Race::note_steps() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(patience_, kStepsPatience) == kStepsPatience) return;
  longest_seconds_ = std::numeric_limits<double>::infinity();
  for (auto& [key, calls] : kinds_) calls.left = std::min(calls.left, patience_);
}

Race::Kind& Race::kind(int64_t key) {
  const auto [place, is_new] = kinds_.try_emplace(key);
  if (is_new) place->second.left = patience_;
  return place->second;
}

void Race::begin_term(Kind& kind, ovb_turn winner) {
  kind.turn = winner;
  kind.left = winner == OVB_TURN_EAGER ? kEagerTerm : kCompiledTerm;
  kind.compiled.clear();
  kind.eager.clear();
}

ovb_turn Race::turn(int64_t elements, bool gradients) {
  latest = {this, key_of(elements, gradients)};
  const std::lock_guard lock(mutex_);
  Kind& calls = kind(latest.key);
  if (calls.left-- == 0) {
    const bool is_fair = measures_ && !(gradients && *trains_);
    begin_term(calls, is_fair ? OVB_TURN_TIMED_COMPILED : OVB_TURN_COMPILED);
  }
  if (calls.turn == OVB_TURN_EAGER) return calls.left % kSpotCheckPeriod == 0 ? OVB_TURN_TIMED_EAGER : OVB_TURN_EAGER;
  if (!std::exchange(calls.was_idle, false)) calls.idle = 0;
  return calls.turn;
}

void Race::note_idle() {
  if (std::exchange(latest.race, nullptr) != this) return;
  const std::lock_guard lock(mutex_);
  Kind& calls = kind(latest.key);
  calls.was_idle = true;
  if (++calls.idle >= kIdleStreak) begin_term(calls, OVB_TURN_EAGER);
}

bool Race::timed(int64_t elements, bool gradients, int32_t turn, double seconds) {
  const std::lock_guard lock(mutex_);
  Kind& calls = kind(key_of(elements, gradients));
  // A flag or the model's state may have made the calls long, with tensors of the same size.
  if (calls.turn == OVB_TURN_EAGER && seconds > longest_seconds_) calls.left = 0;
  if (turn != calls.turn) return false;
  if (turn == OVB_TURN_TIMED_COMPILED) {
    calls.compiled.push_back(seconds);
    if (calls.compiled.size() < kLaps) return false;
    calls.turn = OVB_TURN_TIMED_EAGER;
    if (median(calls.compiled) > longest_seconds_) begin_term(calls, OVB_TURN_COMPILED);
    return false;
  }
  if (turn != OVB_TURN_TIMED_EAGER) return false;
  calls.eager.push_back(seconds);
  const double ours = median(calls.compiled);
  const bool is_clear = calls.eager.size() >= kLapsOfClearLoser && std::ranges::min(calls.eager) > kClearLoss * ours;
  if (calls.eager.size() < kLaps && !is_clear) return false;
  begin_term(calls, median(calls.eager) < ours ? OVB_TURN_EAGER : OVB_TURN_COMPILED);
  return calls.turn == OVB_TURN_EAGER;
}

}  // namespace ovb::function

// Races whole calls against the framework, since only a clock around them sees what the host adds to a replay.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/options.h"
#include "ovbridge.h"

namespace ovb::function {

// Calls of about the same number of elements, in the same grad mode, are one kind. The framework is always right, so
// taking one kind for another only costs time.
class Race {
 public:
  Race(const Options& options, const Race* parent);

  ovb_turn turn(int64_t elements, bool gradients);
  // True if the framework has won with this call.
  bool timed(int64_t elements, bool gradients, int32_t turn, double seconds);

  // This thread's call has nothing in it for OpenVINO, so there is no need to measure.
  void note_idle();
  // The time of a call then says nothing about that of its backward pass.
  void note_training() { *trains_ = true; }
  // The calls are whole steps of training whose rival is the framework's own graph. It may win however long they take.
  void note_steps();

 private:
  struct Kind {
    ovb_turn turn = OVB_TURN_COMPILED;
    int64_t left = 0;  // Calls until the next race.
    int64_t idle = 0;  // Calls in a row.
    bool was_idle = false;
    std::vector<double> compiled = {};
    std::vector<double> eager = {};
  };

  Kind& kind(int64_t key);
  static void begin_term(Kind& kind, ovb_turn winner);

  bool measures_;
  std::shared_ptr<std::atomic<bool>> trains_;  // Shared with its children.
  std::mutex mutex_;
  int64_t patience_;
  double longest_seconds_;
  std::map<int64_t, Kind> kinds_;
};

}  // namespace ovb::function

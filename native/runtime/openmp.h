// After a parallel op, libtorch's OpenMP workers spin for milliseconds on the cores that OpenVINO is about to need.
// OpenVINO's own do the same to the next op of libtorch.
#pragma once

#include <atomic>
#include <chrono>

namespace ovb::runtime {

// Belongs to one model. Waking the workers again has a price, so only a model that runs for long puts them to rest.
class OpenMpWorkers {
 public:
  OpenMpWorkers();

  // For a model that runs on its caller's thread alone.
  void leave_alone() { disturb_ = false; }

  template <class Run>
  void rest_during(const Run& run) {
    if (!disturb_) return run();
    if (pays_.load(std::memory_order_relaxed)) put_to_rest();
    const auto start = std::chrono::steady_clock::now();
    run();
    pays_.store(std::chrono::steady_clock::now() - start > kLongRun, std::memory_order_relaxed);
  }

 private:
  static constexpr std::chrono::microseconds kLongRun{500};

  static void put_to_rest();

  bool disturb_ = false;  // Never in a process without libtorch.
  std::atomic<bool> pays_ = false;
};

}  // namespace ovb::runtime

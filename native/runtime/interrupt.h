// Lets a host stop long work: Python for Ctrl-C, and C# for a cancellation token.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <future>
#include <memory>
#include <system_error>
#include <thread>

#include "runtime/activity.h"

namespace ovb::runtime {

// It is no Error, so that nothing takes it for a fault of the model.
class Interrupted : public std::exception {
 public:
  const char* what() const noexcept override { return "The work was interrupted."; }
};

using InterruptCheck = int32_t (*)();
constexpr std::chrono::milliseconds kInterruptPeriod(20);

// These concern the calling thread. The check runs the host's code, so no lock may be held.
void set_interrupt_check(InterruptCheck check);
bool is_interruptible();
bool should_stop();
void throw_if_interrupted();

// Tells the runs of one model that are worth making interruptible, which costs tens of microseconds.
class Pace {
 public:
  // Gives `run` whether it may take long, as judged by the largest inputs so far.
  template <class Run>
  void measure(size_t input_bytes, const Run& run) {
    const auto size = static_cast<double>(input_bytes + 1);
    const double largest = largest_.load(std::memory_order_relaxed);
    const auto start = std::chrono::steady_clock::now();
    run(size > 2 * largest || seconds_.load(std::memory_order_relaxed) * std::max(size / largest, 1.0) > kLongSeconds);
    if (size < largest) return;
    seconds_.store(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
                   std::memory_order_relaxed);
    largest_.store(size, std::memory_order_relaxed);
  }

 private:
  static constexpr double kLongSeconds = 0.25;

  std::atomic<double> largest_ = 0;
  std::atomic<double> seconds_ = 0;
};

// For work that OpenVINO cannot stop. After an interrupt it ends unseen on its own thread, so it owns all that it uses.
template <class Work>
auto wait_interruptibly(Work work) {
  if (!is_interruptible()) return work();
  throw_if_interrupted();
  using Result = decltype(work());
  const auto task = std::make_shared<std::packaged_task<Result()>>(std::move(work));
  std::future<Result> result = task->get_future();
  std::thread worker;
  try {
    worker = std::thread([task] {
      const Activity exit_waits(std::nothrow);
      (*task)();
    });
  } catch (const std::system_error&) {
    (*task)();
    return result.get();
  }
  while (!should_stop()) {
    if (result.wait_for(kInterruptPeriod) != std::future_status::ready) continue;
    worker.join();
    return result.get();
  }
  worker.detach();
  throw Interrupted();
}

}  // namespace ovb::runtime

#include "runtime/activity.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "base/error.h"
#include "base/options.h"
#include "base/platform.h"

namespace ovb::runtime {
namespace {

constexpr std::chrono::seconds kExitPatience(30);
constexpr int kMaxExitHandlers = 64;

std::atomic<int> active = 0;
std::atomic<bool> exiting = false;
std::atomic<bool> forked = false;

void note_fork() {
  forked = true;
  active = 0;
  // Hosts read these before all else, so a compiled model takes no lock that a thread of the parent may have held.
  for (const Switch on : {Switch::fixed(true), Switch::following(true), Switch::following(false)})
    *const_cast<int32_t*>(on.address()) = 0;
}

void drain() {
  exiting = true;
  const auto deadline = std::chrono::steady_clock::now() + kExitPatience;
  while (active > 0 && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

bool enter() {
  [[maybe_unused]] static const bool watching = (platform::on_fork(note_fork), true);
  ++active;  // Before `exiting` is read, so that drain() either sees this thread or stops it.
  if (!exiting && !forked) return true;
  --active;
  return false;
}

}  // namespace

bool is_forked() { return forked; }

Activity::Activity(std::nothrow_t /*unused*/) : allowed_(enter()) {}

Activity::Activity() : allowed_(enter()) {
  if (allowed_) return;
  if (exiting) throw Error(OVB_CODE_ENVIRONMENT, "OpenVINO cannot be used while the process exits.");
  throw Error(OVB_CODE_ENVIRONMENT,
              "OpenVINO cannot run in a process that was forked after its parent had used it. Start the process "
              "with `spawn` or `forkserver`, or fork before the first model is loaded.");
}

Activity::~Activity() {
  if (allowed_) --active;
}

void wait_for_activity_at_exit() {
  static std::atomic<int> handlers = 0;
  if (handlers < kMaxExitHandlers && std::atexit(drain) == 0) ++handlers;
}

}  // namespace ovb::runtime

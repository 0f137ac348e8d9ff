#include "runtime/interrupt.h"

namespace ovb::runtime {
namespace {

thread_local InterruptCheck host_check = nullptr;

}  // namespace

void set_interrupt_check(InterruptCheck check) { host_check = check; }

bool is_interruptible() { return host_check != nullptr; }

bool should_stop() { return host_check != nullptr && host_check() != 0; }

void throw_if_interrupted() {
  if (should_stop()) throw Interrupted();
}

}  // namespace ovb::runtime

// The tap's places in libtorch's dispatcher.
#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

namespace ovb::tap {

class Recorder;

// libtorch reserves both keys for an out-of-tree project. One lies above autograd and the other below it.
inline constexpr c10::DispatchKey kCallKey = c10::DispatchKey::DeferredInit;
inline constexpr c10::DispatchKey kOpKey = c10::DispatchKey::Fake;

// Sends this thread's ops to a recorder, or with null to none.
void route_ops(Recorder* recorder);
Recorder* routed_recorder();

// Hides the tap's own ops.
class Unobserved {
  c10::impl::ExcludeDispatchKeyGuard guard_{c10::DispatchKeySet({kCallKey, kOpKey})};
};

}  // namespace ovb::tap

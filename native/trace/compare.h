// Whether two traces of the same kind of call are the same program, and if not, why not.
#pragma once

#include "trace/trace.h"

namespace ovb::trace {

struct Divergence {
  enum class Kind : uint8_t {
    branch,      // The host read another boolean.
    data,        // It read another number, or a result had other sizes.
    host_state,  // Nothing in the tensors explains it.
  };
  Kind kind;
  Fallback place;
};

// `general` may have symbolic sizes, which take these values.
std::optional<Divergence> compare(const Trace& general, std::span<const int64_t> symbols, const Trace& concrete);

std::optional<Divergence> compare_captured(const Trace& a, const Trace& b);

// Whether every weight that `part` captured is one that `whole` captured too.
bool captures_within(const Trace& part, const Trace& whole);

}  // namespace ovb::trace

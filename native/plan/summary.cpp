#include "plan/summary.h"

#include <atomic>

namespace ovb::plan {

void Summary::append(const Summary& part) {
  ops.insert(ops.end(), part.ops.begin(), part.ops.end());
  fell_back.insert(fell_back.end(), part.fell_back.begin(), part.fell_back.end());
  notes.insert(notes.end(), part.notes.begin(), part.notes.end());
  for (const auto& [name, found] : part.disabled) disabled[name] |= found;
}

int64_t Summary::next_id() {
  static std::atomic<int64_t> count = 0;
  return ++count;
}

}  // namespace ovb::plan

#include "runtime/marks.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include "base/log.h"
#include "base/platform.h"
#include "base/redirect.h"

namespace ovb::runtime {
namespace {

// How a c10::StorageImpl begins.
struct Storage {
  const void* virtual_table;
  uint64_t references;
  const void* data;  // The start of its c10::DataPtr.
};

struct Marking {
  Storage* storage = nullptr;
  bool is_touched = false;
};

struct Marks {
  std::mutex mutex;
  std::vector<Marking> under_way;
  void (*clear)(Storage*) = nullptr;
  bool (*is_marked)(const void* data_ptr) = nullptr;
  void (*set_parallel_guard)(bool* guard, bool is_on) = nullptr;
  void (*restore_parallel_guard)(bool* guard) = nullptr;
};

Marks& marks() {
  static auto* const instance = new Marks;  // Tensors are used until the process ends.
  return *instance;
}

// libtorch refuses to clear a mark inside a parallel loop, for fear of the race that the lock rules out.
class OutsideParallelLoop {
 public:
  OutsideParallelLoop() { marks().set_parallel_guard(&guard_, false); }
  OutsideParallelLoop(const OutsideParallelLoop&) = delete;
  OutsideParallelLoop& operator=(const OutsideParallelLoop&) = delete;
  ~OutsideParallelLoop() { marks().restore_parallel_guard(&guard_); }

 private:
  bool guard_ = false;  // All of a c10::ParallelGuard.
};

void clear_in_turn(Storage* storage) {
  Marks& all = marks();
  const std::scoped_lock lock(all.mutex);
  const auto marking = std::ranges::find(all.under_way, storage, &Marking::storage);
  if (marking != all.under_way.end()) {
    marking->is_touched = true;  // Waiting could hold Python's lock, which the thread that marks needs.
  } else if (all.is_marked(static_cast<const void*>(&storage->data))) {
    const OutsideParallelLoop outside;
    all.clear(storage);
  }
}

bool take_over(const Storage& storage, const void* data) {
  void* c10 = platform::find_loaded_library(platform::library_file_name("c10"));
  if (c10 == nullptr || storage.data != data) return false;
  const auto find = [c10]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(platform::find_symbol(c10, name));
    return function != nullptr;
  };
  Marks& all = marks();
  // A child must not inherit a mark that is half cleared.
  platform::around_fork([] { marks().mutex.lock(); }, [] { marks().mutex.unlock(); });
  return find(all.clear, "_ZN3c104impl3cow23materialize_cow_storageERNS_11StorageImplE") &&
         find(all.is_marked, "_ZN3c104impl3cow15is_cow_data_ptrERKNS_7DataPtrE") &&
         find(all.set_parallel_guard, "_ZN3c1013ParallelGuardC1Eb") &&
         find(all.restore_parallel_guard, "_ZN3c1013ParallelGuardD1Ev") &&
         platform::redirect(reinterpret_cast<void*>(all.clear), reinterpret_cast<void*>(&clear_in_turn));
}

}  // namespace

void begin_marking(void* storage, const void* data) {
  static std::once_flag once;
  std::call_once(once, [&] {
    if (!take_over(*static_cast<Storage*>(storage), data))
      log::warning(
          "This libtorch or this system does not let ovbridge guard the marks on weights. Call compiled models, and "
          "their originals, from one thread at a time.");
  });
  const std::scoped_lock lock(marks().mutex);
  marks().under_way.push_back({static_cast<Storage*>(storage)});
}

void end_marking(void* storage) {
  Marks& all = marks();
  std::unique_lock lock(all.mutex);
  const auto marking = std::ranges::find(all.under_way, storage, &Marking::storage);
  if (marking == all.under_way.end()) return;
  const Marking ended = *marking;
  all.under_way.erase(marking);
  lock.unlock();
  if (ended.is_touched) clear_in_turn(ended.storage);
}

}  // namespace ovb::runtime

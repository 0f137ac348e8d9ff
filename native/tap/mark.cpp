#include "tap/mark.h"

#include <c10/core/impl/COW.h>
#include <c10/core/impl/COWDeleter.h>
#include <c10/util/ScopeExit.h>

#include <mutex>
#include <unordered_map>
#include <vector>

#include "tap/core.h"

namespace ovb::tap {
namespace {

namespace cow = c10::impl::cow;

// Copy-on-write needs memory that is freed by its address. This keeps the real owners of memory that is not.
class Adopted {
 public:
  static void adopt(c10::StorageImpl& storage) {
    c10::DataPtr& pointer = storage._mutable_data_ptr_no_checks();
    void* data = pointer.get();
    const std::scoped_lock lock(instance().mutex_);
    Block& block = instance().blocks_[data];
    block.owners.push_back(std::exchange(pointer, c10::DataPtr(data, data, release, pointer.device())));
    ++block.users;
  }

 private:
  struct Block {
    std::vector<c10::DataPtr> owners;  // Several storages can wrap one array.
    int64_t users = 0;
  };

  static Adopted& instance() {
    static auto* adopted = new Adopted;  // Finalizers free tensors until the process ends.
    return *adopted;
  }

  static void release(void* data) {
    std::unique_lock lock(instance().mutex_);
    auto& blocks = instance().blocks_;
    if (--blocks[data].users > 0) return;
    const auto owners = blocks.extract(data);
    lock.unlock();  // Their deleters run managed code.
  }

  std::mutex mutex_;
  std::unordered_map<void*, Block> blocks_;
};

bool is_marked(const c10::StorageImpl& storage) {
  const c10::DataPtr& pointer = storage.data_ptr();
  return pointer.get_deleter() == &cow::cow_deleter || !pointer.get();
}

// Unlike lazy_clone_storage, this never gives the memory a second owner, which would make another thread copy it.
void place_mark(c10::StorageImpl& storage) {
  check(ovb_marking_begin(&storage, storage.data_ptr().get()));
  const auto end = c10::make_scope_exit([&] { ovb_error_free(ovb_marking_end(&storage)); });
  if (!cow::has_simple_data_ptr(storage)) Adopted::adopt(storage);
  c10::DataPtr& pointer = storage._mutable_data_ptr_no_checks();
  auto* context = new cow::COWDeleterContext(pointer.move_context());
  storage.set_data_ptr_noswap({pointer.get(), context, cow::cow_deleter, pointer.device()});
}

std::mutex& marks_mutex() {
  static auto* mutex = new std::mutex;
  return *mutex;
}

}  // namespace

struct Mark::Shared {
  static auto& registry() {
    static auto* all = new std::unordered_map<const c10::StorageImpl*, std::weak_ptr<Shared>>;
    return *all;
  }

  explicit Shared(c10::Storage marked) : storage(std::move(marked)) {}

  ~Shared() {
    const std::scoped_lock lock(marks_mutex());
    const auto entry = registry().find(storage.unsafeGetStorageImpl());
    if (entry == registry().end() || !entry->second.expired()) return;
    registry().erase(entry);
    storage.mutable_data();
  }

  c10::Storage storage;
  std::atomic<uint64_t> generation = 0;
};

Mark::Mark(const c10::Storage& storage) {
  {
    const std::scoped_lock lock(marks_mutex());
    std::weak_ptr<Shared>& entry = Shared::registry()[storage.unsafeGetStorageImpl()];
    shared_ = entry.lock();
    if (!shared_) entry = shared_ = std::make_shared<Shared>(storage);
  }
  accept(renew());
}

bool Mark::intact() const {
  const bool marked = is_marked(*shared_->storage.unsafeGetStorageImpl());
  std::atomic_thread_fence(std::memory_order_acquire);
  return marked && shared_->generation == seen_;
}

uint64_t Mark::renew() {
  const std::scoped_lock lock(marks_mutex());
  c10::StorageImpl& storage = *shared_->storage.unsafeGetStorageImpl();
  if (!is_marked(storage)) {
    ++shared_->generation;
    place_mark(storage);
  }
  return shared_->generation;
}

void Mark::clear() {
  const std::scoped_lock lock(marks_mutex());
  shared_->storage.mutable_data();
}

const c10::Storage& Mark::storage() const { return shared_->storage; }

}  // namespace ovb::tap

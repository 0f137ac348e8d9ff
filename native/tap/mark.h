#pragma once

#include <c10/core/Storage.h>

#include <atomic>
#include <memory>

namespace ovb::tap {

// Shows whether anyone has asked for a storage's writable address, as every write and TorchSharp's data<T>() do.
//
// The storage is made copy-on-write with a single owner, so it turns ordinary again, without a copy, at that moment.
// Marking it again would hide the access from other observers, so they share a count of how often that was done.
class Mark {
 public:
  explicit Mark(const c10::Storage& storage);  // The storage stays marked while any Mark of it lives.
  Mark(Mark&& other) noexcept : shared_(std::move(other.shared_)), seen_(other.seen_.load()) {}

  bool intact() const;

  // Marks the storage again. The loss counts as seen once `accept` has been given the result.
  uint64_t renew();
  void accept(uint64_t generation) { seen_ = generation; }

  void clear();
  const c10::Storage& storage() const;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
  std::atomic<uint64_t> seen_ = 0;
};

// Memory that libtorch did not allocate, such as a managed array, can also change without libtorch's knowledge.
inline bool is_foreign(const c10::StorageImpl& storage) { return !storage.allocator() || !storage.resizable(); }

}  // namespace ovb::tap

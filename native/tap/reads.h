#pragma once

#include <functional>
#include <unordered_map>

#include "tap/core.h"
#include "tap/mark.h"

namespace ovb::tap {

// The storages that a trace can touch. Finds those whose memory the host's code reached without the dispatcher.
class Reads {
 public:
  struct Access {
    bool may_have_written;
    std::vector<at::Tensor> externals;  // The inputs and state in the storage, if it is older than the call.
    ovb_tensor result;                  // Otherwise the result that it was made for.
  };

  explicit Reads(std::function<void(const Access&)> on_access) : on_access_(std::move(on_access)) {}

  void watch_external(const at::Tensor& tensor);
  void watch_result(const at::Tensor& tensor);
  bool knows(const at::Tensor& tensor) const { return watched_.contains(storage_of(tensor)); }
  bool is_external(const at::Tensor& tensor) const;

  // An op takes addresses too, so its arguments are checked before it and marked again after it.
  // It is lent the unmarked memory of those that are `exclusive`, which no other thread may be reading.
  void before_op(Tensors arguments, Tensors exclusive);
  void after_op(Tensors arguments);

  void check_all();
  void clear() { watched_.clear(); }

 private:
  struct Watched {
    Mark mark;
    size_t digest = 0;
    std::vector<at::Tensor> externals;
    ovb_tensor result{};
  };

  Watched& watch(const at::Tensor& tensor);
  void check(Watched& watched);

  std::function<void(const Access&)> on_access_;
  std::unordered_map<const c10::StorageImpl*, Watched> watched_;
  size_t ops_since_check_ = 0;
};

}  // namespace ovb::tap

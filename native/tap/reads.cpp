#include "tap/reads.h"

#include <string_view>

namespace ovb::tap {
namespace {

// Larger storages are not hashed after each op, so an access to one counts as a possible write.
constexpr size_t kHashedBytes = size_t{64} << 10;

// Keeps a trace linear in its length when no tensor is ever disposed.
constexpr size_t kChecksPerOp = 512;

size_t digest_of(const c10::Storage& storage) {
  if (storage.nbytes() > kHashedBytes || !storage.data()) return 0;
  return std::hash<std::string_view>{}({static_cast<const char*>(storage.data()), storage.nbytes()});
}

}  // namespace

Reads::Watched& Reads::watch(const at::Tensor& tensor) {
  if (const auto found = watched_.find(storage_of(tensor)); found != watched_.end()) return found->second;
  Watched watched{Mark(tensor.storage()), digest_of(tensor.storage()), {}, describe(tensor)};
  return watched_.emplace(storage_of(tensor), std::move(watched)).first->second;
}

void Reads::watch_external(const at::Tensor& tensor) { watch(tensor).externals.push_back(tensor); }

void Reads::watch_result(const at::Tensor& tensor) {
  ovb_tensor& result = watch(tensor).result;
  if (const ovb_tensor now = describe(tensor); now.id == result.id) result = now;  // It may have been resized.
}

bool Reads::is_external(const at::Tensor& tensor) const {
  const auto found = watched_.find(storage_of(tensor));
  return found != watched_.end() && !found->second.externals.empty();
}

void Reads::before_op(Tensors arguments, Tensors exclusive) {
  if (++ops_since_check_ * kChecksPerOp >= watched_.size()) check_all();
  for (const at::Tensor& argument : arguments) check(watch(argument));
  // The op need not take the lock to clear these. Other threads may be reading the externals.
  for (const at::Tensor& argument : arguments)
    if (Watched& watched = watch(argument); watched.externals.empty()) watched.mark.clear();
  for (const at::Tensor& argument : exclusive) watch(argument).mark.clear();
}

void Reads::after_op(Tensors arguments) {
  for (const at::Tensor& argument : arguments) {
    Watched& watched = watch(argument);
    if (watched.mark.intact()) continue;
    watched.mark.accept(watched.mark.renew());
    watched.digest = digest_of(argument.storage());
  }
}

void Reads::check_all() {
  ops_since_check_ = 0;
  for (auto& [storage, watched] : watched_) check(watched);
  std::erase_if(watched_, [](const auto& entry) { return entry.second.mark.storage().use_count() == 1; });
}

void Reads::check(Watched& watched) {
  if (watched.mark.intact()) return;
  watched.mark.accept(watched.mark.renew());
  const c10::Storage& storage = watched.mark.storage();
  const bool may_have_written = storage.nbytes() > kHashedBytes || digest_of(storage) != watched.digest;
  on_access_({may_have_written, watched.externals, watched.result});
}

}  // namespace ovb::tap

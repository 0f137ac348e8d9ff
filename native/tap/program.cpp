#include "tap/program.h"

namespace ovb::tap {
namespace {

uint64_t digest_of(const at::Tensor& tensor) {
  const ovb_tensor described = describe(tensor);
  uint64_t digest = 0;
  check(ovb_tensor_digest(&described, &digest));
  return digest;
}

}  // namespace

bool Program::load(ovb_function* function, size_t input_count) {
  if (loaded_) return true;
  const std::scoped_lock lock(mutex_);
  if (loaded_) return true;
  if (steps_.emplace(function, traced_->ticket).empty()) return false;
  for (const int64_t external : steps_->folded()) {
    const auto mark = watched_.find(external);
    if (mark == watched_.end()) continue;  // A literal.
    const at::Tensor& tensor = traced_->captured.at(external - input_count);
    const auto digest = mark->second.intact() ? std::optional(digest_of(tensor)) : std::nullopt;
    folded_.push_back({tensor, std::move(mark->second), digest});
  }
  watched_.clear();
  loaded_ = true;
  return true;
}

// Reading or saving a weight clears its mark too, so a lost mark only calls for a comparison.
bool Program::weights_hold() {
  for (Folded& weight : folded_) {
    if (weight.mark.intact()) continue;
    const uint64_t generation = weight.mark.renew();
    if (digest_of(weight.tensor) != weight.digest) return false;
    weight.mark.accept(generation);
  }
  return true;
}

std::optional<Program::Result> Program::run(Tensors inputs, bool by_address) const {
  Result result;
  if (steps_->random()) result.generators.save_all(traced_->host_values);
  std::optional<Steps::Run> run;
  try {
    run.emplace(*steps_, inputs, traced_->captured, traced_->host_values, inputs).prepare(by_address);
  } catch (const std::exception&) {
    result.generators.restore();
    return std::nullopt;  // The core knows of its own failures, and an op's error is for eager to raise.
  }
  if (!traced_->stages.empty()) {
    for (const c10::Storage& storage : traced_->written) result.earlier.keep(storage);
  }
  result.outputs = run->commit();
  result.saved = run->saved();
  return result;
}

}  // namespace ovb::tap

#include "abi/boundary.h"
#include "abi/handles.h"
#include "train/update.h"

using namespace ovb;       // NOLINT(google-build-using-namespace)
using namespace ovb::abi;  // NOLINT(google-build-using-namespace)

ovb_error* ovb_plan_backward(const ovb_plan* plan, int64_t pass, ovb_plan** out) {
  return guarded([&] {
    not_null(out, "out") = nullptr;
    const auto& passes = not_null(plan, "plan").plan->program().backward;
    if (pass < 0 || pass >= std::ssize(passes)) {
      throw Error(OVB_CODE_INVALID_ARGUMENT,
                  text("Expected one of ", passes.size(), " backward passes, but found ", pass, "."));
    }
    *out = new ovb_plan{passes[static_cast<size_t>(pass)]};
  });
}

ovb_error* ovb_update_weights(const ovb_update* updates, int64_t count, double max_norm, int64_t threads,
                              double* norm) {
  return guarded([&] {
    const auto all = count > 0 ? std::span(&not_null(updates, "updates"), static_cast<size_t>(count))
                               : std::span<const ovb_update>();
    const double found = train::update_weights(all, max_norm, threads);
    if (norm != nullptr) *norm = found;
  });
}

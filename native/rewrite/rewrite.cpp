#include "rewrite/rewrite.h"

#include <array>

#include "rewrite/rules.h"

namespace ovb::rewrite {

void simplify(Network& network) {
  // The rules ask how many layers read a value, so duplicates are merged first.
  Pass::run(network, std::to_array<Rule>({fold_kernel, keep_batch_last}));
  Pass::run(network, std::to_array<Rule>({absorb_transpose, unflatten_linear, unflatten_batches, fold_scale, fold_shift,
                                          fuse_gelu, fuse_standardization}));
  Pass::run(network, std::array{separate_kernels()});
}

}  // namespace ovb::rewrite

#include "rewrite/rewrite.h"

#include <array>

#include "rewrite/rules.h"

namespace ovb::rewrite {

void simplify(Network& network) {
  // The rules ask how many layers read a value, so duplicates are merged first.
  Pass::run(network, std::to_array<Rule>({fold_kernel, keep_batch_last}));
  Pass::run(network, std::to_array<Rule>({cancel_transposes, absorb_transpose, unflatten_linear, unflatten_batches,
                                          fold_scale, fold_shift, fuse_gelu, fuse_standardization}));
  narrow_rows(network);
  Pass::run(network, std::array{separate_kernels()});
}

bool accelerate(Network& network, const Machine& machine, Rounding rounding) {
  if (network.arithmetic != DType::f32) return false;
  const bool tiled = rounding == Rounding::free && tile_convolutions(network, machine);
  Pass::run(network, std::to_array<Rule>({sum_by_product, gather_whole_rows, separate_kernels()}));
  convolve_linear_layers(network);
  return tiled;
}

}  // namespace ovb::rewrite

#include "rewrite/tiling.h"

#include <algorithm>
#include <cmath>

namespace ovb::rewrite {
namespace {

// The last point is always infinity. With these six, a layer's error is about 4e-6 of its largest value. A seventh
// would triple that, which a deep network cannot afford.
constexpr std::array kPoints = {0.0, 1.0, -1.0, 2.0, -0.5};
constexpr auto kMostPoints = static_cast<int64_t>(kPoints.size()) + 1;

// Costs, in the time of one multiply-add in a convolution with AVX2. They were fitted to OpenVINO's counters.
constexpr double kTransformCost = 1.6;  // For each multiply-add: these matrices are too small for full speed.
constexpr double kMoveCost = 24;        // For each element that is gathered.
constexpr double kWeightCost = 6;       // For each weight read from memory, and each thread that shares the bus.
constexpr double kLayerCost = 4e5;      // For each further layer, and each thread that it wakes.
constexpr int64_t kThreadsOnOneBus = 8;
constexpr double kLeastGain = 1.1;
constexpr double kMostElements = 1 << 27;  // Of one transformed image: 512 MB.

// Evaluates a polynomial with this many coefficients at each point.
Matrix evaluation(int64_t points, int64_t coefficients) {
  Matrix matrix{points, coefficients};
  for (int64_t point = 0; point < points; ++point) {
    for (int64_t power = 0; power < coefficients; ++power) {
      matrix.values.push_back(point + 1 < points ? std::pow(kPoints.at(point), power) : power + 1 == coefficients);
    }
  }
  return matrix;
}

// Each row holds the coefficients of one point's Lagrange polynomial.
Matrix interpolation(int64_t points) {
  Matrix matrix{points, points};
  for (int64_t point = 0; point < points; ++point) {
    std::vector<double> polynomial(points);
    polynomial[0] = 1;
    for (int64_t root = 0; root + 1 < points; ++root) {
      if (root == point) continue;
      const double scale = point + 1 < points ? kPoints.at(point) - kPoints.at(root) : 1;
      for (int64_t power = points; power-- > 0;) {
        polynomial[power] = ((power > 0 ? polynomial[power - 1] : 0) - polynomial[power] * kPoints.at(root)) / scale;
      }
    }
    matrix.values.insert(matrix.values.end(), polynomial.begin(), polynomial.end());
  }
  return matrix;
}

Matrix transposed(const Matrix& matrix) {
  Matrix result{matrix.columns, matrix.rows};
  for (int64_t column = 0; column < matrix.columns; ++column) {
    for (int64_t row = 0; row < matrix.rows; ++row)
      result.values.push_back(matrix.values[(row * matrix.columns) + column]);
  }
  return result;
}

// Both dimensions in one product. Two smaller ones take fewer operations, but no less time.
Matrix kronecker(const Matrix& a, const Matrix& b) {
  Matrix result{a.rows * b.rows, a.columns * b.columns};
  for (int64_t row = 0; row < result.rows; ++row) {
    for (int64_t column = 0; column < result.columns; ++column) {
      result.values.push_back(a.values[(row / b.rows * a.columns) + (column / b.columns)] *
                              b.values[(row % b.rows * b.columns) + (column % b.columns)]);
    }
  }
  return result;
}

// Visits `counts[0] * counts[1]` positions of each tile, with the image and the position from the first output.
template <class Visit>
void each_position(const Tiling& tiling, std::array<int64_t, 2> counts, const Visit& visit) {
  const auto& [down, across] = tiling.axes;
  const Ints tops = down.starts();
  const Ints lefts = across.starts();
  for (int64_t image = 0; image < tiling.batch; ++image) {
    for (const int64_t top : tops) {
      for (const int64_t left : lefts) {
        for (int64_t i = 0; i < counts[0] * counts[1]; ++i)
          visit(image, top + (i / counts[1] * down.dilation), left + (i % counts[1] * across.dilation));
      }
    }
  }
}

double product(std::initializer_list<int64_t> factors) {
  double result = 1;
  for (const int64_t factor : factors) result *= static_cast<double>(factor);
  return result;
}

}  // namespace

Ints Axis::starts() const {
  Ints result;
  for (int64_t phase = 0; phase < std::min(dilation, output); ++phase) {
    for (int64_t start = phase; start < output; start += tile * dilation) result.push_back(start);
  }
  return result;
}

int64_t Tiling::tile_count() const { return batch * std::ssize(axes[0].starts()) * std::ssize(axes[1].starts()); }

Matrix Tiling::input_transform() const {
  return kronecker(interpolation(axes[0].points()), interpolation(axes[1].points()));
}

Matrix Tiling::weight_transform() const {
  return kronecker(evaluation(axes[0].points(), axes[0].kernel), evaluation(axes[1].points(), axes[1].kernel));
}

Matrix Tiling::output_transform() const {
  return transposed(kronecker(evaluation(axes[0].points(), axes[0].tile), evaluation(axes[1].points(), axes[1].tile)));
}

Ints Tiling::sources() const {
  const Axis& down = axes[0];
  const Axis& across = axes[1];
  Ints pixels;
  each_position(*this, {down.points(), across.points()}, [&](int64_t image, int64_t y, int64_t x) {
    y -= down.padding;
    x -= across.padding;
    const bool inside = y >= 0 && y < down.input && x >= 0 && x < across.input;
    pixels.push_back(inside ? (((image * down.input) + y) * across.input) + x : -1);
  });
  return pixels;
}

Ints Tiling::places() const {
  const Axis& down = axes[0];
  const Axis& across = axes[1];
  Ints rows(batch * down.output * across.output);
  int64_t row = 0;
  each_position(*this, {down.tile, across.tile}, [&](int64_t image, int64_t y, int64_t x) {
    if (y < down.output && x < across.output) rows[(((image * down.output) + y) * across.output) + x] = row;
    ++row;
  });
  return rows;
}

std::optional<Tiling> fastest_tiling(Tiling convolution, const Machine& machine) {
  Axis& down = convolution.axes[0];
  Axis& across = convolution.axes[1];
  const int64_t in = convolution.channels_in;
  const int64_t out = convolution.channels_out;
  // Wider vectors speed up the large products, and little else.
  const double product_cost = 8.0 / static_cast<double>(machine.lanes);
  const double weight_cost = kWeightCost * static_cast<double>(std::min(machine.threads, kThreadsOnOneBus));
  const double pixels = product({convolution.batch, down.output, across.output});

  double least = product({down.kernel, across.kernel, in, out}) * ((pixels * product_cost) + weight_cost) / kLeastGain;
  std::optional<Tiling> fastest;
  for (down.tile = 1; down.points() <= kMostPoints; ++down.tile) {
    for (across.tile = 1; across.points() <= kMostPoints; ++across.tile) {
      const int64_t points = convolution.points();
      const int64_t tiles = convolution.tile_count();
      const double cost = (product({points, in, out}) * ((static_cast<double>(tiles) * product_cost) + weight_cost)) +
                          (product({tiles, points, (points * in) + (convolution.tile_size() * out)}) * kTransformCost) +
                          ((product({tiles, points, in}) + (pixels * static_cast<double>(out))) * kMoveCost) +
                          (4 * kLayerCost * static_cast<double>(machine.threads));
      if (cost >= least || product({tiles, points, std::max(in, out)}) > kMostElements) continue;
      least = cost;
      fastest = convolution;
    }
  }
  return fastest;
}

}  // namespace ovb::rewrite

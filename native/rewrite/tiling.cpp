#include "rewrite/tiling.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace ovb::rewrite {
namespace {

// The last point is always infinity. With six along both axes, a layer's error is about 4e-6 of its largest value, and
// with eight along one it is less. More would multiply that, which a deep network cannot afford.
constexpr std::array kPoints = {0.0, 1.0, -1.0, 2.0, -0.5, 0.5, -2.0};
constexpr int64_t kMostPointsAlongBoth = 6;
constexpr auto kMostPointsAlongOne = static_cast<int64_t>(kPoints.size()) + 1;

// These were fitted to OpenVINO's counters.
constexpr double kStoreCost = 14;      // For each result of a product.
constexpr double kMoveCost = 16;       // For each element that a layer reads and writes, beside its arithmetic.
constexpr double kWeightCost = 3;      // For each weight read from memory, and each thread that shares the bus.
constexpr double kLayerCost = 4e5;     // For each further layer, and each thread that it wakes.
constexpr double kWideWeightCost = 4;  // Cores with wider vectors have outgrown their memory further.
constexpr int64_t kThreadsOnOneBus = 8;
constexpr double kLeastGain = 1.22;        // The layers around a tiled one slow down too.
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

// For each tile, the pixels where its rows meet its columns. `down` and `across` hold `counts` positions for each tile.
Ints pixels_at(const Ints& down, const Ints& across, std::array<int64_t, 2> counts, int64_t batch, int64_t height,
               int64_t width) {
  Ints pixels;
  pixels.reserve(batch * down.size() * across.size());
  for (int64_t image = 0; image < batch; ++image) {
    for (int64_t top = 0; top < std::ssize(down); top += counts[0]) {
      for (int64_t left = 0; left < std::ssize(across); left += counts[1]) {
        for (const int64_t y : std::span(down).subspan(top, counts[0])) {
          for (const int64_t x : std::span(across).subspan(left, counts[1]))
            pixels.push_back(y < 0 || x < 0 ? -1 : (((image * height) + y) * width) + x);
        }
      }
    }
  }
  return pixels;
}

// The first output of each tile.
Ints starts(const Axis& axis) {
  Ints result;
  for (int64_t phase = 0; phase < std::min(axis.dilation, axis.output); ++phase) {
    for (int64_t start = phase; start < axis.output; start += axis.tile * axis.dilation) result.push_back(start);
  }
  return result;
}

// `count` positions from each start.
Ints positions(const Axis& axis, int64_t count, int64_t offset, int64_t length) {
  Ints result;
  if (axis.is_whole) {
    result.resize(length);
    std::iota(result.begin(), result.end(), 0);
    return result;
  }
  for (const int64_t start : starts(axis)) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t position = start + offset + (i * axis.dilation);
      result.push_back(position >= 0 && position < length ? position : -1);
    }
  }
  return result;
}

double product(std::initializer_list<int64_t> factors) {
  double result = 1;
  for (const int64_t factor : factors) result *= static_cast<double>(factor);
  return result;
}

// Wider vectors always speed up the large products, and the other layers if the caches keep up.
double in_products(double cost, const Machine& machine) { return cost * 8 / static_cast<double>(machine.lanes); }
double in_caches(double cost, const Machine& machine) {
  return machine.has_wide_caches ? in_products(cost, machine) : cost;
}

double product_cost(int64_t outputs, int64_t positions, int64_t terms, const Machine& machine) {
  const double each = in_products(static_cast<double>(terms), machine) + in_caches(kStoreCost, machine);
  const double weights = product({outputs, terms, std::min(machine.threads, kThreadsOnOneBus)});
  return (product({outputs, positions}) * each) + (weights * (machine.lanes > 8 ? kWideWeightCost : kWeightCost));
}

// oneDNN is slow on short rows, and first copies those whose length is a large power of two.
double transform_cost(double elements, int64_t results, int64_t channels, const Machine& machine) {
  const bool is_slow = channels < 64 || (channels >= 128 && std::has_single_bit(static_cast<uint64_t>(channels)));
  return moving_cost(elements, machine) +
         in_caches(elements * (static_cast<double>(results) + (is_slow ? kMoveCost : 0)), machine);
}

double plain_cost(const Tiling& convolution, const Machine& machine) {
  const auto& [down, across] = convolution.axes;
  return product_cost(convolution.channels_out, convolution.batch * down.output * across.output,
                      down.kernel * across.kernel * convolution.channels_in, machine);
}

double tiled_cost(const Tiling& tiling, const Machine& machine) {
  const int64_t points = tiling.points();
  const double read = product({tiling.tiles_read(), points, tiling.channels_in});
  const double written = product({tiling.tiles_written(), points, tiling.channels_out});
  if (std::max(read, written) > kMostElements) return kInfinity;
  const double ordered = product({tiling.batch, tiling.axes[0].output, tiling.axes[1].output, tiling.channels_out});
  return moving_cost(read + ordered, machine) + transform_cost(read, points, tiling.channels_in, machine) +
         product_cost(points * tiling.channels_out, tiling.tiles_written(), tiling.kept_taps() * tiling.channels_in,
                      machine) +
         transform_cost(written, tiling.tile_size(), tiling.channels_out, machine);
}

}  // namespace

Ints Axis::reads() const { return positions(*this, points(), -padding, input); }
Ints Axis::writes() const { return positions(*this, tile, 0, output); }
int64_t Axis::tiles_written() const { return std::ssize(starts(*this)); }

Matrix Tiling::input_transform() const {
  return kronecker(interpolation(axes[0].points()), interpolation(axes[1].points()));
}

Matrix Tiling::weight_transform() const {
  return kronecker(evaluation(axes[0].points(), axes[0].kernel),
                   evaluation(axes[1].points(), axes[1].transformed_taps()));
}

Matrix Tiling::output_transform() const {
  return transposed(kronecker(evaluation(axes[0].points(), axes[0].tile), evaluation(axes[1].points(), axes[1].tile)));
}

Ints Tiling::sources() const {
  const auto& [down, across] = axes;
  return pixels_at(down.reads(), across.reads(), {down.points(), across.points()}, batch, down.input, across.input);
}

Ints Tiling::places() const {
  const auto& [down, across] = axes;
  const Ints pixels =
      pixels_at(down.writes(), across.writes(), {down.tile, across.tile}, batch, down.output, across.output);
  Ints rows(batch * down.output * across.output);
  for (int64_t row = 0; row < std::ssize(pixels); ++row) {
    if (pixels[row] >= 0) rows[pixels[row]] = row;
  }
  return rows;
}

std::optional<Tiling> fastest_tiling(Tiling convolution, const Machine& machine) {
  double least = plain_cost(convolution, machine) / kLeastGain;
  std::optional<Tiling> fastest;
  const auto consider = [&] {
    const double cost = tiled_cost(convolution, machine);
    if (cost >= least) return;
    least = cost;
    fastest = convolution;
  };
  Axis& down = convolution.axes[0];
  Axis& across = convolution.axes[1];
  for (down.tile = 1; down.points() <= kMostPointsAlongOne; ++down.tile) {
    across.tile = 1;
    across.is_whole = true;
    consider();
    across.is_whole = false;
    const int64_t most = down.points() == 1 ? kMostPointsAlongOne : kMostPointsAlongBoth;
    for (; std::max(down.points(), across.points()) <= most; ++across.tile) consider();
  }
  return fastest;
}

double least_cost(const Tiling& convolution, const Machine& machine) {
  const std::optional<Tiling> tiling = fastest_tiling(convolution, machine);
  return tiling ? tiled_cost(*tiling, machine) : plain_cost(convolution, machine);
}

double moving_cost(double elements, const Machine& machine) {
  return in_caches((elements * kMoveCost) + (kLayerCost * static_cast<double>(machine.threads)), machine);
}

}  // namespace ovb::rewrite

// Sorting and order statistics. NaN counts as the greatest value.
//
// Where PyTorch's choice among equal elements follows from the inner workings of its algorithm, no graph can make the
// same one. A call that has such a tie and uses the indices goes to eager.
#include <algorithm>

#include "lower/call.h"
#include "lower/ops/arrange.h"
#include "lower/ops/indices.h"
#include "lower/ops/pointwise.h"
#include "lower/ties.h"

namespace ovb::lower {
namespace {

// The plugin's stable sort compares every pair, and past this length it loses badly to eager's.
constexpr int64_t kLongestStableSort = 2048;
// Eager's sort and mode rest on std::sort, an insertion sort up to this length, which keeps ties in order.
constexpr int64_t kLongestInsertionSort = 16;

enum class Ties : uint8_t { any_order, keep_order };

// Finite floats or infinities that sort as `x` does in PyTorch.
Value sort_key(const Value& x) {
  if (!is_float(x.dtype())) return cast(x, DType::f32);
  if (x.finite()) return x;
  x.builder().require(~equal(x, kLargestFloat), "the greatest float32 is among the values to sort");
  return where(is_nan(x), kInfinity, where(equal(x, kInfinity), kLargestFloat, x));
}

// The first `count` elements of `x` in order along `dim`.
struct Ranking {
  Ranking(const Value& self, int64_t dim, const Size& count, bool descending, Ties ties)
      : x(at_least_1d(self)), axis(x.axis(dim)) {
    Builder& builder = x.builder();
    const Size length = x.size(axis);
    const Shape shape = spliced(x.shape(), axis, 1, {count});
    if (element_count(shape) == 0 || length == 1) {
      order = full(builder, DType::i64, shape, 0);
      keys = slice(sort_key(x), axis, 0, count);
      return;
    }
    if (ties == Ties::keep_order && !builder.holds(le(length * count, kLongestStableSort * kLongestStableSort)))
      throw Declined(text("OpenVINO's stable sort takes quadratic time, and there are ", length.hint(), " elements"));

    // Only along the last axis does the plugin have a heap sort.
    const Value key = transpose(sort_key(x), axis, -1);
    const Shape sorted = spliced(key.shape(), key.rank() - 1, 1, {count});
    const Range positions{0, std::min(length.range().high - 1, kExactIntegers)};
    if (!builder.holds(le(length, static_cast<int64_t>(kExactIntegers))))
      throw Declined("its indices may pass 2^24, where OpenVINO's integers are not exact");
    const std::vector<Value> results =
        builder.emit_many("TopK", 11, {key, builder.size(count)},
                          {{"axis", key.rank() - 1},
                           {"mode", descending ? "max" : "min"},
                           {"sort", "value"},
                           {"stable", ties == Ties::keep_order},
                           {"index_element_type", DType::i64}},
                          {{DType::f32, sorted, key.range()}, {DType::i64, sorted, positions}});
    keys = transpose(results[0], axis, -1);
    order = transpose(results[1], axis, -1);
  }

  Size count() const { return order.size(axis); }
  Value values(const Value& indices) const { return take_along(x, axis, indices); }
  Value indices(const Size& start, const Size& stop) const { return slice(order, axis, start, stop); }

  // Whether each element from `start` on differs from the next.
  Value changes(const Size& start) const {
    return not_equal(slice(keys, axis, start, count() - 1), slice(keys, axis, start + 1, count()));
  }

  void require_no_ties(const Size& start) const { x.builder().require(changes(start), kTies); }

  Lowered results(const Call& call, const Value& chosen) const {
    return {reshape(values(chosen), call.shape()), reshape(chosen, call.shape())};
  }

  Value x;
  int64_t axis;
  Value keys;
  Value order;
};

Ties ties_for(const Call& call) { return call.used(1) ? Ties::keep_order : Ties::any_order; }

// One more than `count`, if there is one: it shows whether the last of them is tied.
Size with_runner_up(const Call& call, const Size& count, const Size& length) {
  return call.used(1) ? min(count + 1, length) : count;
}

Lowered sort(const Call& call) {
  const Value x = call.tensor("self");
  const int64_t dim = call.integer("dim");
  const bool stable = call.flag("stable") || x.size(dim).range().high <= kLongestInsertionSort;
  const Ranking ranking(x, dim, x.size(dim), call.flag("descending"), stable ? ties_for(call) : Ties::any_order);
  if (!stable && call.used(1)) ranking.require_no_ties(0);
  return ranking.results(call, ranking.order);
}

Lowered topk(const Call& call) {
  constexpr int64_t kSparse = 64;  // Eager sorts anyway when it picks at most one in this many.
  const Value x = call.tensor("self");
  const int64_t dim = call.integer("dim");
  const Size k = call.size("k");
  if (element_count(call.shape()) == 0)
    return {full(call.builder(), x.dtype(), call.shape(), 0), full(call.builder(), DType::i64, call.shape(), 0)};
  if (!call.flag("sorted") && !call.builder().holds(max(le(k, 2), le(k * kSparse, x.size(dim)))))
    throw Declined("with sorted=False, PyTorch's order cannot be reproduced", "pass sorted=True");

  const Ranking ranking(x, dim, with_runner_up(call, k, x.size(dim)), call.flag("largest"), Ties::any_order);
  if (call.used(1)) ranking.require_no_ties(0);
  return ranking.results(call, ranking.indices(0, k));
}

Lowered kthvalue(const Call& call) {
  const Value x = call.tensor("self");
  const int64_t dim = call.integer("dim");
  const Size k = call.size("k");
  const Ranking ranking(x, dim, with_runner_up(call, k, x.size(dim)), false, Ties::any_order);
  if (call.used(1)) ranking.require_no_ties(max(k - 2, 0));
  return ranking.results(call, ranking.indices(k - 1, k));
}

Lowered middle(const Call& call, bool skips_nan) {
  Builder& builder = call.builder();
  const Value x = call.has("dim") ? at_least_1d(call.tensor("self")) : flatten(call.tensor("self"));
  const int64_t dim = call.has("dim") ? call.integer("dim") : 0;
  const Size length = x.size(dim);
  if (length == 0) {
    if (!is_float(x.dtype())) throw Declined("there are no elements");
    return full(builder, x.dtype(), call.shape(), kNaN);
  }

  const Size half = floor_div(length - 1, 2);
  if (x.finite()) {
    const Ranking ranking(x, dim, half + 1, false, ties_for(call));
    return ranking.results(call, ranking.indices(half, half + 1));
  }
  const Ranking ranking(x, dim, length, false, ties_for(call));
  const Value numbers = sum(cast(~is_nan(x), DType::i64), {dim}, true);
  if (skips_nan && call.used(1)) builder.require(numbers > 0.0, "every element is NaN");
  // Unless it is skipped, the first NaN is the answer.
  const Value place =
      skips_nan ? floor_divide(maximum(numbers - 1.0, 0.0), 2.0) : where(numbers < length, numbers, half);
  return ranking.results(call, take_along(ranking.order, dim, place));
}

Lowered median(const Call& call) { return middle(call, false); }
Lowered nanmedian(const Call& call) { return middle(call, true); }

// The least of the commonest values, and the last place where it occurs.
Lowered mode(const Call& call) {
  Builder& builder = call.builder();
  const Value x = at_least_1d(call.tensor("self"));
  const int64_t axis = x.axis(call.integer("dim"));
  const Size length = x.size(axis);
  if (!x.finite()) builder.require(~is_nan(x), "PyTorch's mode has no order for NaN");
  const Ranking ranking(x, axis, length, false, ties_for(call));
  if (has_no_elements(x) || length == 1) return ranking.results(call, ranking.indices(0, 1));
  if (call.used(1) && !builder.holds(le(length, kLongestInsertionSort)))
    throw Declined(text("among more than ", kLongestInsertionSort, " elements, PyTorch's index cannot be reproduced"));

  const Value first = full(builder, DType::boolean, spliced(x.shape(), axis, 1, {1}), 0);
  const Value run = running_total(concat({first, ranking.changes(0)}, axis), axis, length - 1);
  const Value run_lengths = scatter_along(full(builder, DType::i64, x.shape(), 0), axis, run,
                                          full(builder, DType::i64, x.shape(), 1), Combine::sum);
  const Value longest = Ranking(run_lengths, axis, 1, true, Ties::keep_order).order;
  const Value end = take_along(running_total(run_lengths, axis, length), axis, longest);
  return ranking.results(call, take_along(ranking.order, axis, maximum(end - 1.0, 0.0)));
}

const Family kSorting = {
    {"aten::kthvalue", kthvalue},   {"aten::median", median}, {"aten::mode", mode},
    {"aten::nanmedian", nanmedian}, {"aten::sort", sort},     {"aten::topk", topk},
};

}  // namespace
}  // namespace ovb::lower

#include "trace/compare.h"

#include <algorithm>
#include <map>

#include "trace/memory.h"

namespace ovb::trace {
namespace {

class Comparison {
 public:
  Comparison(const Trace& general, std::span<const int64_t> symbols, const Trace& concrete)
      : general_(&general), symbols_(symbols), concrete_(&concrete) {}

  bool same_call(const Node& a, const Node& b) const {
    const auto same_named = [this](const NamedArgument& x, const NamedArgument& y) {
      return x.name == y.name && same(x.argument, y.argument);
    };
    return a.op == b.op && a.overload == b.overload && std::ranges::equal(a.arguments, b.arguments, same_named);
  }

  bool same_results(const Node& a, const Node& b) const {
    return std::ranges::equal(a.results, b.results, [this](ValueId x, ValueId y) {
      const ValueInfo& left = (*general_).graph[x];
      const ValueInfo& right = (*concrete_).graph[y];
      return x == y && left.dtype == right.dtype && same(left.shape, right.shape);
    });
  }

  bool same(const Shape& a, const Shape& b) const {
    return std::ranges::equal(a, b, [this](const Size& x, const Size& y) { return x.evaluate(symbols_) == y.hint(); });
  }

 private:
  bool same(const Argument& a, const Argument& b) const {
    if (a.value.index() != b.value.index()) return false;
    if (const auto* size = a.get<Size>()) return size->evaluate(symbols_) == b.get<Size>()->hint();
    const auto* list = a.get<Argument::List>();
    if (list == nullptr) return a == b;
    return std::ranges::equal(*list, *b.get<Argument::List>(),
                              [this](const auto& x, const auto& y) { return same(x, y); });
  }

  const Trace* general_;
  std::span<const int64_t> symbols_;
  const Trace* concrete_;
};

Divergence host_state(Fallback place, const char* cause) {
  place.cause = cause;
  place.remedy = "keep state in tensors, and draw random numbers from torch";
  return {Divergence::Kind::host_state, std::move(place)};
}

Divergence other_path(Divergence::Kind kind, Fallback place, const char* cause) {
  place.cause = cause;
  place.remedy = "compute with torch.where or masks of a fixed size, so that every call runs the same ops";
  return {kind, std::move(place)};
}

// One object that has been given other memory between two calls, as by `weight.data = ...`. A replay follows it.
bool has_moved(Tensor before, const Tensor& after) {
  before.storage = after.storage;
  before.offset = after.offset;
  return before.id != 0 && before.id == after.id && same_geometry(before, after);
}

Fallback first_use(const Trace& trace, ValueId value) {
  for (const Node& node : trace.graph.nodes) {
    if (std::ranges::count(node.inputs(), value) != 0) return trace.graph.fallback(node, "", "");
  }
  return {};
}

}  // namespace

std::optional<Divergence> compare_captured(const Trace& a, const Trace& b) {
  if (a.externals.size() != b.externals.size()) return host_state({}, "equal calls use different tensors");
  for (size_t i = a.input_count; i < a.externals.size(); ++i) {
    const External& left = a.externals[i];
    const External& right = b.externals[i];
    if (left.literal != right.literal) {
      return host_state(first_use(b, right.value), "a tensor that is made from host data differs between equal calls");
    }
    if (!left.literal && !same_geometry(left.tensor, right.tensor) && !has_moved(left.tensor, right.tensor)) {
      return host_state(first_use(b, right.value),
                        "it uses a tensor that is new on each call, from work that the tracer cannot see");
    }
  }
  return std::nullopt;
}

std::optional<Divergence> compare(const Trace& general, std::span<const int64_t> symbols, const Trace& concrete) {
  const Comparison is(general, symbols, concrete);
  const std::vector<Node>& left = general.graph.nodes;
  const std::vector<Node>& right = concrete.graph.nodes;
  size_t check = 0;
  for (size_t i = 0;; ++i) {
    for (; check < std::min(general.checks.size(), concrete.checks.size()) && general.checks[check].after == i;
         ++check) {
      const Check& a = general.checks[check];
      const Check& b = concrete.checks[check];
      if (a.value != b.value || a.after != b.after) return host_state(b.place, "equal calls read different tensors");
      if (a.expected == b.expected) continue;
      const bool is_flag = concrete.graph[b.value].dtype == DType::boolean && b.expected.size() == 1;
      return other_path(is_flag ? Divergence::Kind::branch : Divergence::Kind::data, b.place,
                        "the host's code reads a value that keeps changing");
    }
    if (i == left.size() || i == right.size()) break;
    if (!is.same_call(left[i], right[i])) {
      return host_state(concrete.graph.fallback(right[i], "", ""),
                        "the op or its arguments differ between equal calls, so they depend on host state");
    }
    if (!is.same_results(left[i], right[i])) {
      return other_path(Divergence::Kind::data, concrete.graph.fallback(right[i], "", ""),
                        "the size of its result depends on values, and keeps changing");
    }
  }
  const auto same_call = [&](const Node& a, const Node& b) { return is.same_call(a, b); };
  if (left.size() != right.size() || general.checks.size() != concrete.checks.size() ||
      !std::ranges::equal(general.epilogue, concrete.epilogue, same_call)) {
    return host_state({}, "equal calls run different ops, so they depend on host state");
  }
  if (general.outputs != concrete.outputs || general.passes != concrete.passes ||
      general.structure != concrete.structure || !is.same(general.output_sizes, concrete.output_sizes)) {
    return host_state({}, "equal calls return different results, so they depend on host state");
  }
  return compare_captured(general, concrete);
}

bool captures_within(const Trace& part, const Trace& whole) {
  std::multimap<uint64_t, const Tensor*> known;
  for (const External& external : whole.captured()) known.emplace(external.tensor.storage, &external.tensor);
  return std::ranges::all_of(part.captured(), [&](const External& external) {
    const auto [first, last] = known.equal_range(external.tensor.storage);
    return external.literal ||
           std::any_of(first, last, [&](const auto& entry) { return same_geometry(*entry.second, external.tensor); });
  });
}

}  // namespace ovb::trace

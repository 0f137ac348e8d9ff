#include "trace/signature.h"

#include <algorithm>

namespace ovb::trace {
namespace {

int64_t address(const Tensor& tensor) { return reinterpret_cast<intptr_t>(tensor.data); }

int64_t end_address(const Tensor& tensor) { return address(tensor) + extent(tensor) * item_size(dtype(tensor)); }

// Finds which of many tensors share memory with another, without trying them all.
class Spans {
 public:
  explicit Spans(std::span<const Tensor> tensors) {
    for (size_t i = 0; i < tensors.size(); ++i)
      if (tensors[i].data != nullptr) spans_.push_back({address(tensors[i]), end_address(tensors[i]), 0, i});
    std::ranges::sort(spans_, {}, &Span::start);
    int64_t reach = 0;
    for (Span& span : spans_) span.reach = reach = std::max(reach, span.end);
  }

  // Calls `visit` with the position of each.
  template <class Visit>
  void each_sharing(const Tensor& other, const Visit& visit) const {
    if (other.data == nullptr) return;
    const int64_t start = address(other);
    const int64_t end = end_address(other);
    auto span = std::ranges::upper_bound(spans_, start, {}, &Span::reach);
    for (; span != spans_.end() && span->start < end; ++span)
      if (std::max(start, span->start) < std::min(end, span->end)) visit(span->position);
  }

 private:
  struct Span {
    int64_t start;
    int64_t end;
    int64_t reach;  // The last end among this span and those before it.
    size_t position;
  };

  std::vector<Span> spans_;
};

}  // namespace

std::vector<Tensor> input_tensors(const Trace& trace) {
  std::vector<Tensor> tensors;
  for (const External& input : trace.inputs()) tensors.push_back(input.tensor);
  return tensors;
}

bool writes_to_shared_memory(const Trace& trace) {
  std::vector<Tensor> written;
  for (const External& external : trace.externals)
    if (external.changes) written.push_back(external.tensor);
  const Spans spans(written);
  bool found = false;
  for (const External& other : trace.externals)
    if (!other.literal)
      spans.each_sharing(other.tensor, [&](size_t i) { found |= written[i].storage != other.tensor.storage; });
  return found;
}

std::vector<std::optional<SymbolSource>> symbol_sources(const Trace& trace) {
  std::vector<std::optional<SymbolSource>> sources;
  for (size_t input = 0; input < trace.input_count; ++input) {
    const Shape& shape = trace.graph[trace.externals[input].value].shape;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (shape[dim].symbol_index() < 0) continue;
      const auto symbol = static_cast<size_t>(shape[dim].symbol_index());
      sources.resize(std::max(sources.size(), symbol + 1));
      if (!sources[symbol]) sources[symbol] = {input, dim, shape[dim].range()};
    }
  }
  return sources;
}

Signature::Signature(const Trace& trace) : sources_(symbol_sources(trace)), uses_offsets_(trace.uses_offsets) {
  for (const External& input : trace.inputs()) inputs_.push_back({input.tensor, trace.graph[input.value].shape});
  for (const External& external : trace.captured()) {
    if (!external.literal) captured_.push_back(external.tensor);
  }
  for (const Guard& guard : trace.guards) guards_.push_back(guard.condition);

  overlaps_ = overlaps(input_tensors(trace));
  const bool writes = std::ranges::any_of(trace.externals, &External::changes);
  const auto is_captured = [&](const Overlap& overlap) { return overlap[1] >= std::ssize(inputs_); };
  minds_overlaps_ = writes || std::ranges::any_of(overlaps_, is_captured);
  // Whether reshape() copies depends on the strides, which shows only through a write or through a returned view.
  minds_gaps_ = !trace.epilogue.empty() ||
                std::ranges::any_of(trace.graph.nodes, [](const Node& node) { return !node.written_results.empty(); });
}

std::vector<Signature::Overlap> Signature::overlaps(std::span<const Tensor> inputs) const {
  std::vector<Overlap> found;
  const Spans spans(inputs);
  for (size_t j = 0; j < inputs.size() + captured_.size(); ++j) {
    const Tensor& other = j < inputs.size() ? inputs[j] : captured_[j - inputs.size()];
    spans.each_sharing(other, [&](size_t i) {
      if (i >= j) return;
      found.push_back({static_cast<int64_t>(i), static_cast<int64_t>(j), address(other) - address(inputs[i]),
                       other.storage == inputs[i].storage ? 1 : 0});
    });
  }
  std::ranges::sort(found);
  return found;
}

bool Signature::same_layout(const Expected& expected, const Tensor& tensor) const {
  if (uses_offsets_ && tensor.offset != expected.tensor.offset) return false;
  bool same = true;
  for (int64_t dim = 0; same && dim < tensor.rank; ++dim) {
    same = tensor.sizes[dim] == expected.tensor.sizes[dim] &&
           (tensor.sizes[dim] <= 1 || tensor.strides[dim] == expected.tensor.strides[dim]);
  }
  if (same || sources_.empty()) return same;
  // At other sizes the strides differ anyway. The order in memory decides the layout of the results.
  const Tensor ordered = permuted(tensor, memory_order(expected.tensor));
  if (!is_dense(expected.tensor)) return !minds_gaps_ && std::ranges::is_sorted(memory_order(ordered));
  return is_row_major(ordered) || (!minds_gaps_ && std::ranges::is_sorted(memory_order(ordered)));
}

Ints Signature::symbols(std::span<const Tensor> inputs) const {
  if (inputs.size() != inputs_.size()) {
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                text("Expected ", inputs_.size(), " inputs, but found ", inputs.size(), "."));
  }
  Ints values;
  values.reserve(sources_.size());
  for (const auto& source : sources_) values.push_back(source ? inputs[source->input].sizes[source->dim] : 0);
  return values;
}

bool Signature::accepts(std::span<const Tensor> inputs) const {
  if (inputs.size() != inputs_.size()) return false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].dtype != inputs_[i].tensor.dtype || inputs[i].rank != inputs_[i].tensor.rank) return false;
  }
  const Ints values = symbols(inputs);
  for (size_t symbol = 0; symbol < values.size(); ++symbol) {
    const auto value = static_cast<double>(values[symbol]);
    const auto& source = sources_[symbol];
    if (source && !Range{value, value}.within(source->range)) return false;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = inputs_[i].shape;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (shape[dim].evaluate(values) != inputs[i].sizes[dim]) return false;
    }
    if (!same_layout(inputs_[i], inputs[i])) return false;
  }
  return std::ranges::all_of(guards_, [&](const Size& guard) { return guard.evaluate(values) != 0; }) &&
         (!minds_overlaps_ || (overlaps(inputs) == overlaps_ && (overlaps_.empty() || sources_.empty())));
}

}  // namespace ovb::trace

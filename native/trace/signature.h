// Which calls a trace holds for, going by the types, sizes, layout and aliasing of their inputs.
#pragma once

#include <array>

#include "trace/trace.h"

namespace ovb::trace {

// The first size of an input that is a symbol.
struct SymbolSource {
  size_t input = 0;
  size_t dim = 0;
  Range range;
};

std::vector<std::optional<SymbolSource>> symbol_sources(const Trace& trace);  // By symbol.

class Signature {
 public:
  explicit Signature(const Trace& trace);

  bool accepts(std::span<const Tensor> inputs) const;
  // The value of each symbol, for inputs that it accepts.
  Ints symbols(std::span<const Tensor> inputs) const;
  size_t symbol_count() const { return sources_.size(); }
  // Whether dtypes, sizes and strides are all that matters.
  bool is_plain() const { return !minds_overlaps_ && !uses_offsets_; }
  void add_guard(const Size& condition) { guards_.push_back(condition); }

 private:
  struct Expected {
    Tensor tensor;
    Shape shape;
  };
  using Overlap = std::array<int64_t, 4>;

  std::vector<Overlap> overlaps(std::span<const Tensor> inputs) const;
  bool same_layout(const Expected& expected, const Tensor& tensor) const;

  std::vector<Expected> inputs_;
  std::vector<Tensor> captured_;
  std::vector<std::optional<SymbolSource>> sources_;
  std::vector<Size> guards_;
  std::vector<Overlap> overlaps_;
  bool minds_overlaps_ = false;
  bool uses_offsets_ = false;
  bool minds_gaps_ = false;
};

std::vector<Tensor> input_tensors(const Trace& trace);

// Whether the call wrote to memory that another external reaches through a different storage.
bool writes_to_shared_memory(const Trace& trace);

}  // namespace ovb::trace

// Finds the expression behind an integer, from the values that it took in several traces.
#pragma once

#include <map>
#include <optional>

#include "graph/graph.h"

namespace ovb::trace {

class SizeFitter {
 public:
  // For each trace, the value of each symbol.
  explicit SizeFitter(std::vector<Ints> symbols) : symbols_(std::move(symbols)) {}

  bool explains(const Size& size, const Ints& series) const { return values(size) == series; }
  // Offers a size as a building block for later ones.
  void learn(const Size& size);
  // The simplest expression that takes these values, one for each trace.
  std::optional<Size> fit(const Ints& series) const;

 private:
  Ints values(const Size& size) const;
  std::optional<Size> fit_line(const Size& size, const Ints& known, const Ints& series, bool through_zero) const;

  std::vector<Ints> symbols_;
  std::vector<std::pair<Size, Ints>> known_;
  std::map<Ints, Size> by_series_;
};

// A result size that follows from an op's arguments by rounding or clamping, which samples cannot pin down.
std::optional<Size> rounded_size(const Graph& graph, const Node& node, size_t dim);

}  // namespace ovb::trace

#pragma once

#include <map>

#include "base/distance.h"

namespace ovb::precision {

// How far each of several outputs is from its reference, over any number of calls.
class Errors {
 public:
  void add(size_t output, const Tensor& actual, const Tensor& expected) {
    Entry& entry = entries_[output];
    entry.distance += distance(actual, expected);
    entry.is_discrete = !is_float(dtype(expected)) && !is_complex(dtype(expected));
  }

  // The relative L2 error of floats, and for integers and booleans the share of elements that differ.
  double worst() const {
    double worst = 0;
    for (const auto& [output, entry] : entries_)
      worst = std::max(worst, entry.is_discrete ? entry.distance.share() : entry.distance.relative());
    return worst;
  }

 private:
  struct Entry {
    Distance distance;
    bool is_discrete = false;
  };

  std::map<size_t, Entry> entries_;
};

}  // namespace ovb::precision

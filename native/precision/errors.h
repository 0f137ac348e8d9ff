#pragma once

#include <map>

#include "base/distance.h"

namespace ovb::precision {

// How far each of several outputs is from its reference, over any number of inputs.
class Errors {
 public:
  void add(size_t output, const Tensor& actual, const Tensor& expected);

  // The relative L2 error of floats, and for integers and booleans the share of elements that differ.
  double worst() const;
  // What that stays below on endless inputs, with 99% confidence, if each addition was of one drawn at random.
  double bound() const;

 private:
  struct Entry {
    Distance distance;
    bool is_discrete = false;
    std::vector<std::pair<double, double>> parts;  // Of each addition: its error, and what that is relative to.

    double error() const { return is_discrete ? distance.share() : distance.relative(); }
    double uncertainty() const;
  };

  std::map<size_t, Entry> entries_;
};

}  // namespace ovb::precision

// What calibration has seen of the tensors that int8 quantizes.
#pragma once

#include <map>

#include "precision/sites.h"
#include "runtime/request.h"

namespace ovb::precision {

// The values of a tensor, by channel.
struct Channels {
  std::vector<float> low;
  std::vector<float> high;
  std::vector<double> mean;
  double count = 0;  // Of the values in each channel.

  void add(std::span<const float> lows, std::span<const float> highs, std::span<const float> means, double values);
  void add(const Channels& other);
};

// Samples fall into a fixed number of groups, so memory is bounded and an outlier spoils only its own group.
class History {
 public:
  void add(Channels samples);
  Channels without_outliers() const;

 private:
  std::vector<Channels> groups_;
  size_t added_ = 0;
};

using Statistics = std::map<Key, History>;  // Of each site's input, and of each tail.

// Has a network reduce the inputs of its sites itself, which is far cheaper than handing them out.
class Observer {
 public:
  explicit Observer(const Survey& survey);

  const Network& network() const { return network_; }  // Its own outputs come first.
  void record(std::span<const runtime::Result> added_outputs, Statistics& statistics) const;

 private:
  struct Watched {
    std::vector<Key> keys;
    size_t channels = 0;
    double count = 0;  // Of the values behind each number in the outputs.
  };

  Network network_;
  std::vector<Watched> watched_;
};

}  // namespace ovb::precision

// Makes the networks of lower precision from a float32 one.
#pragma once

#include "precision/weights.h"

namespace ovb::precision {

class Quantizer {
 public:
  Quantizer(Survey survey, std::shared_ptr<const Statistics> statistics);

  const Survey& survey() const { return survey_; }

  // `low` says for each site whether it gets the precision.
  Network lowered(Precision precision, const std::vector<bool>& low);

  // Computes each site that has a switch both ways. A last input, of `count` booleans, picks the lower precision.
  // `switches` has a position in it for each site, or -1.
  Network switched(Precision precision, const Ints& switches, int64_t count);

 private:
  class Writer;

  // A tensor that sites read, or the tail of one.
  struct Entry {
    Port port;
    std::vector<size_t> sites = {};
    // If these layers are all its other readers, they read it quantized too, and it is never stored in float.
    std::vector<int32_t> sharers = {};
    // Layers that make it and only pick or move elements, so that their inputs can be quantized in its place.
    std::vector<int32_t> carriers = {};
    std::optional<Tail> tail = {};
    std::optional<Grid> grid = {};
  };

  void find_entries();
  const Grid& grid(Entry& entry);
  const PackedWeights& packed(size_t site, Precision precision);

  Survey survey_;
  std::shared_ptr<const Statistics> statistics_;
  std::vector<Entry> entries_;
  std::map<size_t, size_t> entry_of_site_;
  Precision packed_for_ = Precision::f32;
  std::map<size_t, PackedWeights> packed_;
};

}  // namespace ovb::precision

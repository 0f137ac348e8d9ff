// One calibration. The host streams samples through a function made for the purpose, and keeps those that are held
// out. It then runs those as often as the gate needs.
#pragma once

#include "ovbridge.h"
#include "precision/errors.h"
#include "precision/tuner.h"

namespace ovb::precision {

class Calibration {
 public:
  explicit Calibration(const Options& options);

  const std::shared_ptr<Gate>& gate() const { return gate_; }

  // The first sample is the call that is waiting. Throws Error(OVB_CODE_INVALID_ARGUMENT) for one that is not finite.
  ovb_sample_use offer(std::span<const Tensor> inputs);
  // Takes the outputs of the sample that was offered or asked for. False if a trace served it, and it must run again.
  bool take(std::span<const Tensor> outputs, std::optional<double> metric, int64_t traces);
  // Ends the stream, if it has not ended, and gives the kept sample to run next.
  std::optional<size_t> next();

  std::string progress() const;
  Finding finding() const;

 private:
  struct Kept {
    int64_t rows = 0;
    std::vector<runtime::Result> outputs = {};  // In float32.
  };

  // One run of the kept samples.
  struct Pass {
    size_t position = 0;
    Errors errors = {};
    double worst_sample = 0;
    double metric = 0;
    double metric_rows = 0;
  };

  void require_enough() const;
  void end_stream();
  size_t pass_length() const;
  size_t sample_at(size_t position) const;
  void compare(std::span<const Tensor> outputs, std::optional<double> metric);

  std::shared_ptr<Gate> gate_;
  bool is_streaming_ = true;
  int64_t samples_ = -1;  // The waiting call does not count.
  int64_t rows_ = 0;
  int64_t observed_rows_ = 0;
  std::vector<Range> ranges_;  // Of each input, over all samples.
  uint64_t digest_ = 0;
  std::vector<Kept> kept_;
  size_t kept_bytes_ = 0;
  int64_t traces_ = 0;
  int repeats_ = 0;
  Pass pass_;
  std::map<Precision, double> worst_samples_;  // In the latest pass at each.
};

}  // namespace ovb::precision

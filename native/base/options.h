#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ovb {

enum class Placement : uint8_t { fastest, openvino };
enum class Precision : uint8_t { f32, bf16, f16, int8, int8_weights, int4_weights, automatic };
enum class Goal : uint8_t { latency, throughput };

// One size that the user declared to vary.
struct DynamicSize {
  std::string argument;  // A position, in decimal, or a name.
  int64_t dim = 0;       // May count from the end.
  int64_t low = 1;
  int64_t high = 1;
};

// Whether calls may go to OpenVINO. Unless an argument has fixed it, it follows configure() for good.
class Switch {
 public:
  static Switch fixed(bool on);
  static Switch following(bool unless_configured);

  explicit operator bool() const;
  const int32_t* address() const { return state_; }  // Lives as long as the process.

 private:
  explicit Switch(int32_t* state) : state_(state) {}
  int32_t* state_;
};

struct Options {
  std::string device = "CPU";
  Precision precision = Precision::f32;
  double max_error = 0.05;  // The relative L2 error that a lower precision may cost on any output.
  bool fallback = true;
  Placement placement = Placement::fastest;  // Always `openvino` when fallback is off.
  int64_t min_region_ops = 0;                // Under `fastest`. 0 goes by an estimate of the time saved.
  int64_t max_regions = 0;                   // Under `fastest`. 0 is no limit.
  std::vector<DynamicSize> dynamic;
  std::vector<std::string> disabled_ops;  // With their namespace and without an overload: "aten::relu".
  int64_t threads = 0;                    // 0 lets ovbridge choose.
  Goal optimize_for = Goal::latency;
  std::string cache_dir;  // Empty for no cache.
  int64_t cache_limit_mb = 4096;
  std::string dump_dir;  // Empty for no dumps.
  bool profile = false;
  bool rewrites = true;
  Switch enabled = Switch::fixed(true);
  std::map<std::string, std::string> config;

  // Of an export.
  bool overwrite = false;
  bool f16_weights = false;
  std::map<std::string, std::string> metadata;

  // A JSON object laid over configure(), which is laid over the OVBRIDGE_* variables.
  static Options parse(std::string_view json);
};

std::vector<std::string> option_names();

void configure(std::string_view json);

}  // namespace ovb

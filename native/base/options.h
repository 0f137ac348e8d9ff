#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ovb {

enum class Placement : uint8_t { fastest, openvino };

// One size that the user declared to vary.
struct DynamicSize {
  std::string argument;  // A position, in decimal, or a name.
  int64_t dim = 0;       // May count from the end.
  int64_t low = 1;
  int64_t high = 1;
};

struct Options {
  std::string device = "CPU";
  std::string precision = "f32";
  bool fallback = true;
  Placement placement = Placement::fastest;  // Always `openvino` when fallback is off.
  std::vector<DynamicSize> dynamic;
  std::vector<std::string> disabled_ops;  // With their namespace and without an overload: "aten::relu".
  int64_t threads = 0;                    // 0 lets ovbridge choose.
  bool enabled = true;
  std::map<std::string, std::string> config;

  // A JSON object laid over configure(), which is laid over the OVBRIDGE_* variables.
  static Options parse(std::string_view json);
};

void configure(std::string_view json);

}  // namespace ovb

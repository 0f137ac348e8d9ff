// Where the ops of one plan run.
#pragma once

#include <map>
#include <vector>

#include "base/error.h"

namespace ovb::plan {

// The calls of one op, by one module, that run in one place.
struct Placed {
  std::string module;
  std::string module_class;
  std::string op;
  bool on_openvino = true;
  int64_t count = 1;
};

struct Summary {
  std::vector<Placed> ops = {};  // In the order in which they first ran.
  std::vector<Fallback> fell_back = {};
  std::string device = {};
  std::string precision = {};
  double error = 0;  // That the gate measured.
  std::vector<std::string> kept_in_float = {};
  std::vector<std::string> notes = {};        // Whole sentences.
  std::map<std::string, bool> disabled = {};  // For each name in disabled_ops, whether an op has it.
  int64_t id = next_id();                     // Spares a report from reading a summary again on each replay.

  // Takes in another part of the same plan.
  void append(const Summary& part);

  static int64_t next_id();
};

// What an op's layers are called, and so its times in OpenVINO's counters.
inline std::string layer_name(const std::string& module, const std::string& op) {
  return module.empty() ? op : module + "/" + op;
}

}  // namespace ovb::plan

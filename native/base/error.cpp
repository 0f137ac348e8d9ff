#include "base/error.h"

namespace ovb {

std::string Fallback::message() const {
  std::string out = op.empty() ? "Cannot run on OpenVINO" : "Cannot lower " + op;
  out += module.empty() ? " in the model's own code" : " in module " + module;
  if (!module_class.empty()) out += " (" + module_class + ")";
  out += ".";
  if (!call.empty()) out += "\n  call:   " + call;
  return out + "\n  cause:  " + cause + "\n  remedy: " + remedy;
}

}  // namespace ovb

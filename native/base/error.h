#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

#include "ovbridge_types.h"

namespace ovb {

// Joins anything that can be streamed.
template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  (out << ... << parts);
  return out.str();
}

// The one exception that reaches the ABI on purpose. Its message names the cause and the remedy.
class Error : public std::runtime_error {
 public:
  Error(ovb_code code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ovb_code code() const { return code_; }

 private:
  ovb_code code_;
};

// Thrown where something cannot run on OpenVINO. Whoever catches it adds the op and the module.
class Declined : public std::runtime_error {
 public:
  explicit Declined(const std::string& cause, std::string remedy = {})
      : std::runtime_error(cause), remedy_(std::move(remedy)) {}
  const std::string& remedy() const { return remedy_; }

 private:
  std::string remedy_;
};

// Something that runs in the framework: what, where and why.
struct Fallback {
  std::string op = {};
  std::string module = {};
  std::string module_class = {};
  std::string call = {};  // The op's arguments.
  std::string cause = {};
  std::string remedy = {};

  std::string message() const;
};

}  // namespace ovb

// To a host, a step that OpenVINO fails to run looks like a failed check: either way it asks the core what to do next.
// This keeps OpenVINO's message for that question, which comes on the same thread.
#pragma once

#include <optional>
#include <string>
#include <utility>

namespace ovb::plan {

inline std::optional<std::string>& inference_failure() {
  thread_local std::optional<std::string> message;
  return message;
}

inline std::optional<std::string> take_inference_failure() { return std::exchange(inference_failure(), std::nullopt); }

}  // namespace ovb::plan

#include "runtime/counters.h"

#include <span>

#include "runtime/api.h"

namespace ovb::runtime {

std::vector<Counter> read_counters(const ov::Request& request) {
  ov::Profile profile;
  if (api().infer_request_get_profiling_info(&request, &profile) != 0) return {};
  const std::unique_ptr<ov::Profile, void (*)(ov::Profile*)> owner(&profile, api().profiling_info_list_free);
  std::vector<Counter> counters;
  for (const ov::Profile::Entry& entry : std::span(profile.entries, profile.count)) {
    if (entry.microseconds <= 0) continue;
    std::string name = entry.name;
    if (const size_t end = name.find(": "); name.starts_with("subgraph") && end != std::string::npos)
      name.erase(0, end + 2);  // HETERO's prefix.
    counters.push_back({std::move(name), entry.type, entry.kernel, static_cast<double>(entry.microseconds) * 1e-6});
  }
  return counters;
}

}  // namespace ovb::runtime

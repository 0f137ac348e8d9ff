#pragma once

#include <string_view>

namespace ovb {

// Whether JSON is shallow enough to copy and to read by recursion. The parser's own callback could tell, but with one
// it takes quadratic time over a list of objects.
inline bool nests_within(std::string_view json, int limit) {
  bool in_string = false;
  int depth = 0;
  for (const char *at = json.data(), *end = at + json.size(); at != end; ++at) {
    if (*at == '\\' && at + 1 != end) {
      ++at;
    } else if (*at == '"') {
      in_string = !in_string;
    } else if (!in_string && (*at == '[' || *at == '{')) {
      if (++depth > limit) return false;
    } else if (!in_string && (*at == ']' || *at == '}') && depth > 0) {
      --depth;
    }
  }
  return true;
}

}  // namespace ovb

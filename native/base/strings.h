// Text as people type it.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace ovb::strings {

inline std::string trimmed(std::string_view string) {
  constexpr std::string_view kSpaces = " \t\r\n";
  const size_t first = string.find_first_not_of(kSpaces);
  if (first == std::string_view::npos) return {};
  return std::string(string.substr(first, string.find_last_not_of(kSpaces) - first + 1));
}

// Only ASCII letters change, whatever the host's locale.
inline std::string lower_case(std::string string) {
  std::ranges::transform(string, string.begin(), [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; });
  return string;
}

inline std::string upper_case(std::string string) {
  std::ranges::transform(string, string.begin(), [](char c) { return c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c; });
  return string;
}

// The trimmed parts between any of the separators, without empty ones.
inline std::vector<std::string> split(std::string_view string, std::string_view separators) {
  std::vector<std::string> parts;
  for (size_t start = 0; start < string.size();) {
    const size_t end = std::min(string.find_first_of(separators, start), string.size());
    if (std::string part = trimmed(string.substr(start, end - start)); !part.empty()) parts.push_back(std::move(part));
    start = end + 1;
  }
  return parts;
}

inline std::string joined(const std::vector<std::string>& parts, std::string_view separator = ", ") {
  std::string result;
  for (size_t i = 0; i < parts.size(); ++i) result.append(i == 0 ? "" : separator).append(parts[i]);
  return result;
}

}  // namespace ovb::strings

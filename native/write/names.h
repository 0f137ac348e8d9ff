#pragma once

#include <algorithm>
#include <string>
#include <unordered_map>

namespace ovb::write {

// Hands out names that differ from all earlier ones. IR cannot spell a backslash or a control character, and every
// format gives the same names.
class Names {
 public:
  std::string unique(std::string wanted) {
    std::ranges::replace_if(wanted, [](unsigned char c) { return c == '\\' || c < ' '; }, '_');
    std::string name = wanted;
    for (int& repeats = taken_[wanted]; repeats++ > 0;) {
      name = wanted + "_" + std::to_string(repeats);
      if (taken_.emplace(name, 1).second) break;
    }
    return name;
  }

 private:
  std::unordered_map<std::string, int> taken_;
};

}  // namespace ovb::write

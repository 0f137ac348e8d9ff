// A fuzz target: one of our readers, and valid inputs for libFuzzer to start from.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ovb::test {

using Seeds = std::vector<std::string>;

struct Target {
  Seeds (*seeds)();
  bool (*accepts)(const std::string& input);  // Refusing is fine. Any exception that it lets out is a finding.
};

using Targets = std::map<std::string, Target>;

Targets file_targets();
Targets abi_targets();

}  // namespace ovb::test

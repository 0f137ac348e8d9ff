// What ovbridge-run does, once its arguments are parsed.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace ovb::run {

struct Command {
  using PortFile = std::pair<std::string, std::string>;  // A port's name or position, and a path.

  std::string model;
  std::vector<std::string> inputs_in_order;
  std::vector<PortFile> inputs;
  std::vector<PortFile> outputs;
  bool overwrite = false;
  int warmup = 0;
  int repeat = 1;
  std::optional<std::string> device;
  std::optional<int> threads;
  std::optional<std::string> labelled_output;
  std::optional<std::string> metadata;
};

void execute(const Command& command);

}  // namespace ovb::run

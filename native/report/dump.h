// The option dump_dir: one folder for each compile, with the graph of each stage.
#pragma once

#include <filesystem>

#include "plan/plan.h"

namespace ovb::report {

// Does nothing without dump_dir. What cannot be written costs one warning in the log, and never the compile.
class Dump {
 public:
  Dump(const Options& options, const trace::Trace& trace);

  // Gives the region's number.
  int lowered(const Network& network);
  void rewritten(const Network& network, int region, std::string_view part = "");  // Replaces an earlier one.
  void plan(const plan::Program& program);

 private:
  template <class Write>
  void attempt(const Write& write);

  std::filesystem::path folder_;  // Empty if there is nothing to do.
  int region_ = 0;
};

}  // namespace ovb::report

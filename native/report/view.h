// A report's totals arranged by module and by op, from which each of its forms is written.
#pragma once

#include <set>

#include "plan/report.h"

namespace ovb::report {

struct Tally {
  int64_t on_openvino = 0;
  int64_t in_framework = 0;
  double seconds = 0;  // On OpenVINO, over all replays.

  Tally& operator+=(const Tally& other);
};

struct Op : Tally {
  std::string name;
  std::set<std::string> kernels;
};

struct Module {
  std::string path;
  std::string name;        // The last part of the path.
  std::string class_name;  // Known only if the module calls an op itself.
  size_t depth = 0;
  std::vector<Op> ops = {};
  std::vector<const Fallback*> fell_back = {};
  std::vector<size_t> children = {};
  Tally total = {};            // With its descendants.
  bool has_fallbacks = false;  // Likewise.
};

struct View {
  explicit View(const plan::Report::Totals& totals);  // Borrows them.

  const Module& root() const { return modules.front(); }
  bool is_timed() const { return !totals->timings.empty(); }
  // The modules down to `max_depth`, each before its children, in the order in which they ran.
  std::vector<const Module*> outline(size_t max_depth = SIZE_MAX) const;
  double share(double seconds) const;  // Of all the time, in percent.

  const plan::Report::Totals* totals;
  std::vector<Module> modules;
  std::vector<Op> ops;  // Of all modules. The slowest come first.
};

// How the forms name things.
std::string title_of(const Module& module);
std::string milliseconds(double seconds);
std::string percent(double share);

}  // namespace ovb::report

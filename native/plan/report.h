// What ran where, and why.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/error.h"

namespace ovb::plan {

// Where the ops of one plan run.
struct Summary {
  std::map<std::string, int64_t> ran_on_openvino;
  std::vector<Fallback> fell_back;
};

class Report {
 public:
  struct Totals : Summary {
    int64_t traces = 0;
    int64_t compiles = 0;
    int64_t replays = 0;

    std::string table() const;
  };

  // A report on every function, which collects until it is stopped.
  static std::shared_ptr<Report> start();
  void stop();

  Totals totals() const;

 private:
  friend class Reporter;
  void add(const std::string& function, const Summary& summary);

  mutable std::mutex mutex_;
  // By function. Its plans are alternatives, so each op counts as often as in the plan that has most of it.
  std::map<std::string, std::map<std::string, int64_t>> ran_;
  std::map<std::string, Fallback> fell_back_;
  std::atomic<int64_t> traces_ = 0;
  std::atomic<int64_t> compiles_ = 0;
  std::atomic<int64_t> replays_ = 0;
};

// Sends one function's events to its own report, its ancestors', and every report that has been started.
class Reporter {
 public:
  explicit Reporter(const Reporter* parent);

  void traced() const;
  void compiled() const;
  void placed(const Summary& summary) const;
  // Repeats a summary for the started reports, which may not have seen it.
  void reused(const Summary& summary) const;
  void replayed(const Summary& summary) const;
  std::shared_ptr<Report> report() const { return reports_.back(); }

  // A model and its children warn once between them.
  void warn(const Fallback& fallback) const;
  std::optional<std::string> take_warning() const;

 private:
  struct Warning {
    std::mutex mutex;
    bool raised = false;
    std::optional<std::string> text;
  };

  template <class Visit>
  void each_report(const Visit& visit) const;

  std::string id_;
  std::vector<std::shared_ptr<Report>> reports_;
  std::shared_ptr<Warning> warning_;
};

}  // namespace ovb::plan

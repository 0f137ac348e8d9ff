// Collects what ran where, and why. native/report presents it.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "plan/summary.h"
#include "runtime/counters.h"

namespace ovb::plan {

class Report {
 public:
  // OpenVINO's latest means for one region, and the number of runs that this report has seen.
  struct Timing {
    std::shared_ptr<const std::vector<runtime::Counter>> counters;
    int64_t runs = 0;
  };

  struct Totals {
    std::map<std::string, int64_t> ran_on_openvino;
    std::vector<Placed> ops;  // Several may have the same module and op.
    std::vector<Fallback> fell_back;
    std::vector<Timing> timings;
    std::vector<std::string> notes;
    std::string device;
    std::string precision;
    double error = 0;
    std::vector<std::string> kept_in_float;
    int64_t traces = 0;
    int64_t compiles = 0;
    int64_t replays = 0;
  };

  // A report on every function, which collects until it is stopped.
  static std::shared_ptr<Report> start();
  void stop();

  Totals totals() const;

 private:
  friend class Reporter;
  using RegionKey = std::pair<int64_t, const void*>;

  // A function's plans are alternatives, so each op counts as often as in the plan that has most of it.
  struct Function {
    std::map<std::string, int64_t> ran;
    std::vector<Placed> ops;
    std::map<std::tuple<std::string, std::string, bool>, size_t> positions;  // In `ops`.
    std::string device;
    std::string precision;
    double error = 0;
    std::vector<std::string> kept_in_float;

    void add(const Summary& summary);
  };

  std::vector<Fallback> add(int64_t function, const Summary& summary);  // Gives those that are new.
  bool is_new(const Summary& summary);
  std::vector<std::string> idle_disabled_ops() const;

  mutable std::mutex mutex_;
  std::map<int64_t, Function> functions_;
  std::map<std::string, Fallback> fell_back_;
  std::map<RegionKey, Timing> timings_;
  std::vector<std::string> notes_;
  std::map<std::string, bool> disabled_;
  std::set<int64_t> summaries_;
  std::atomic<int64_t> traces_ = 0;
  std::atomic<int64_t> compiles_ = 0;
  std::atomic<int64_t> replays_ = 0;
};

// Sends one function's events to the log, its own report, its ancestors', and every report that has been started.
class Reporter {
 public:
  Reporter(const Reporter* parent, const std::string& module);
  // It and its children keep their events to their own reports, and never warn.
  static std::shared_ptr<Reporter> muted();

  void traced() const;
  void compiled() const;
  void placed(const Summary& summary) const;
  // Repeats a summary for the started reports, which may not have seen it.
  void reused(const Summary& summary) const;
  void replayed(const Summary& summary) const;
  // `region` tells the regions of one plan apart.
  void timed(const Summary& summary, const void* region, std::vector<runtime::Counter> counters) const;
  std::shared_ptr<Report> report() const { return reports_.back(); }
  const std::string& subject() const { return subject_; }  // For messages: "the model", or "module layer1".

  // A model and its children warn once between them.
  void warn(const Fallback& fallback) const;
  std::optional<std::string> take_warning() const;

 private:
  struct Warnings {
    std::mutex mutex;
    bool raised = false;
    std::optional<std::string> text;
    std::set<std::string> idle_disabled_ops;
  };

  template <class Visit>
  void each_report(const Visit& visit) const;
  void warn_of_idle_disabled_ops(const Summary& summary) const;

  int64_t id_;
  std::string subject_;
  std::vector<std::shared_ptr<Report>> reports_;
  std::shared_ptr<Warnings> warnings_;
  bool is_muted_;
};

}  // namespace ovb::plan

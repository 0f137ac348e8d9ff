#include "plan/report.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/strings.h"
#include "lower/table.h"

namespace ovb::plan {
namespace {

constexpr size_t kMaxFallbacks = 10'000;
constexpr size_t kMaxNotes = 100;
constexpr size_t kMaxSummaries = 4096;

struct Started {
  std::mutex mutex;
  std::vector<std::shared_ptr<Report>> reports;
  std::atomic<bool> any = false;  // Lets a replay skip the lock.
};

Started& started() {
  static auto* const instance = new Started;  // Never freed: threads may still replay at exit.
  return *instance;
}

template <class Visit>
void each_started(const Visit& visit) {
  if (!started().any) return;
  const std::lock_guard lock(started().mutex);
  for (const auto& report : started().reports) visit(*report);
}

void add_once(std::vector<std::string>& list, const std::string& item) {
  if (!item.empty() && std::ranges::count(list, item) == 0) list.push_back(item);
}

std::string idle_disabled_op(const std::string& name) {
  return text("disabled_ops lists ", name, ", but no op that was traced has that name. Use the report's names: a ",
              "function such as linear reaches ovbridge as the ops that it is made of.");
}

}  // namespace

std::shared_ptr<Report> Report::start() {
  const std::lock_guard lock(started().mutex);
  started().any = true;
  return started().reports.emplace_back(std::make_shared<Report>());
}

void Report::stop() {
  const std::lock_guard lock(started().mutex);
  std::erase_if(started().reports, [this](const auto& report) { return report.get() == this; });
  started().any = !started().reports.empty();
}

void Report::Function::add(const Summary& summary) {
  std::map<std::string, int64_t> by_op;
  std::map<size_t, int64_t> by_position;
  for (const Placed& placed : summary.ops) {
    const auto [entry, is_new] = positions.try_emplace({placed.module, placed.op, placed.on_openvino}, ops.size());
    if (is_new) ops.push_back(placed);
    by_position[entry->second] += placed.count;
    if (placed.on_openvino) by_op[placed.op] += placed.count;
  }
  for (const auto& [op, count] : by_op) ran[op] = std::max(ran[op], count);
  for (const auto& [position, count] : by_position) ops[position].count = std::max(ops[position].count, count);
  if (by_op.empty()) return;
  device = summary.device;
  if (summary.error < error && summary.precision == precision) return;  // The worse plan may still serve its sizes.
  precision = summary.precision;
  error = summary.error;
  kept_in_float = summary.kept_in_float;
}

std::vector<Fallback> Report::add(int64_t function, const Summary& summary) {
  const std::lock_guard lock(mutex_);
  if (!summary.ops.empty()) functions_[function].add(summary);
  for (const auto& [name, found] : summary.disabled) disabled_[name] |= found;
  for (const std::string& note : summary.notes) {
    if (notes_.size() < kMaxNotes) add_once(notes_, note);
  }
  std::vector<Fallback> added;
  for (const Fallback& fallback : summary.fell_back) {
    if (fell_back_.size() >= kMaxFallbacks) break;
    if (fell_back_.try_emplace(fallback.module + '\n' + fallback.op + '\n' + fallback.cause, fallback).second)
      added.push_back(fallback);
  }
  return added;
}

bool Report::is_new(const Summary& summary) {
  const std::lock_guard lock(mutex_);
  if (summaries_.size() >= kMaxSummaries) summaries_.clear();
  return summaries_.insert(summary.id).second;
}

std::vector<std::string> Report::idle_disabled_ops() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  for (const auto& [name, found] : disabled_) {
    if (!found) names.push_back(name);
  }
  return names;
}

Report::Totals Report::totals() const {
  Totals totals;
  std::ranges::transform(idle_disabled_ops(), std::back_inserter(totals.notes), idle_disabled_op);
  const std::lock_guard lock(mutex_);
  std::vector<std::string> devices;
  std::vector<std::string> precisions;
  for (const auto& [id, function] : functions_) {
    for (const auto& [op, count] : function.ran) totals.ran_on_openvino[op] += count;
    totals.ops.insert(totals.ops.end(), function.ops.begin(), function.ops.end());
    add_once(devices, function.device);
    add_once(precisions, function.precision);
    totals.error = std::max(totals.error, function.error);
    for (const std::string& layer : function.kept_in_float) add_once(totals.kept_in_float, layer);
  }
  for (const auto& [key, fallback] : fell_back_) totals.fell_back.push_back(fallback);
  for (const auto& [key, timing] : timings_) totals.timings.push_back(timing);
  totals.notes.insert(totals.notes.end(), notes_.begin(), notes_.end());
  totals.device = strings::joined(devices);
  totals.precision = precisions.empty() ? "f32" : strings::joined(precisions);
  totals.traces = traces_;
  totals.compiles = compiles_;
  totals.replays = replays_;
  return totals;
}

Reporter::Reporter(const Reporter* parent, const std::string& module)
    : id_(Summary::next_id()),
      subject_(module.empty() ? "the model" : "module " + module),
      warnings_(parent != nullptr ? parent->warnings_ : std::make_shared<Warnings>()),
      is_muted_(parent != nullptr && parent->is_muted_) {
  if (parent != nullptr) reports_ = parent->reports_;
  reports_.push_back(std::make_shared<Report>());
}

std::shared_ptr<Reporter> Reporter::muted() {
  auto reporter = std::make_shared<Reporter>(nullptr, "");
  reporter->is_muted_ = reporter->warnings_->raised = true;
  return reporter;
}

template <class Visit>
void Reporter::each_report(const Visit& visit) const {
  for (const auto& report : reports_) visit(*report);
  if (!is_muted_) each_started(visit);
}

void Reporter::traced() const {
  each_report([](Report& report) { ++report.traces_; });
  log::debug(text("Traced a call of ", subject_, "."));
}

void Reporter::compiled() const {
  each_report([](Report& report) { ++report.compiles_; });
}

void Reporter::placed(const Summary& summary) const {
  if (is_muted_) return;
  std::vector<Fallback> news;
  each_report([&](Report& each) {
    std::vector<Fallback> added = each.add(id_, summary);
    if (&each == reports_.back().get()) news = std::move(added);
  });
  if (!summary.ops.empty()) {
    int64_t on_openvino = 0;
    int64_t all = 0;
    for (const Placed& placed : summary.ops) {
      all += placed.count;
      on_openvino += placed.on_openvino ? placed.count : 0;
    }
    log::info(text("Planned ", subject_, ": ", on_openvino, " of ", all, " ops run on OpenVINO."));
    warn_of_idle_disabled_ops(summary);
  }
  for (const Fallback& fallback : news) log::info(fallback.message());
}

// A name with a lowering is that of a real op, which this model may simply not use. The report's note covers it.
void Reporter::warn_of_idle_disabled_ops(const Summary& summary) const {
  for (const std::string& name : reports_.front()->idle_disabled_ops()) {
    const std::lock_guard lock(warnings_->mutex);
    if (lower::has_lowering(name) || !warnings_->idle_disabled_ops.insert(name).second) continue;
    std::set<std::string> ops;
    for (const Placed& placed : summary.ops) ops.insert(placed.op);
    log::warning(text(idle_disabled_op(name), " The ops of ", subject_,
                      " are: ", strings::joined({ops.begin(), ops.end()}), "."));
  }
}

void Reporter::reused(const Summary& summary) const {
  if (is_muted_) return;
  each_started([&](Report& report) {
    if (report.is_new(summary)) report.add(id_, summary);
  });
}

void Reporter::replayed(const Summary& summary) const {
  each_report([](Report& report) { ++report.replays_; });
  reused(summary);
}

void Reporter::timed(const Summary& summary, const void* region, std::vector<runtime::Counter> counters) const {
  if (counters.empty()) return;
  const auto shared = std::make_shared<const std::vector<runtime::Counter>>(std::move(counters));
  each_report([&](Report& report) {
    const std::lock_guard lock(report.mutex_);
    Report::Timing& timing = report.timings_[{summary.id, region}];
    timing = {shared, timing.runs + 1};
  });
}

void Reporter::warn(const Fallback& fallback) const {
  const std::lock_guard lock(warnings_->mutex);
  if (std::exchange(warnings_->raised, true)) return;
  warnings_->text = "Part of this model runs in the framework, not on OpenVINO. Its report lists every such part.\n" +
                    fallback.message();
}

std::optional<std::string> Reporter::take_warning() const {
  const std::lock_guard lock(warnings_->mutex);
  return std::exchange(warnings_->text, std::nullopt);
}

}  // namespace ovb::plan

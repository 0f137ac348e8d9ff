#include "plan/report.h"

#include <algorithm>
#include <iomanip>
#include <utility>

namespace ovb::plan {
namespace {

constexpr size_t kMaxFallbacks = 10'000;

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

void Report::add(const std::string& function, const Summary& summary) {
  const std::lock_guard lock(mutex_);
  for (const auto& [op, count] : summary.ran_on_openvino) ran_[function][op] = std::max(ran_[function][op], count);
  for (const Fallback& fallback : summary.fell_back) {
    if (fell_back_.size() >= kMaxFallbacks) break;
    fell_back_.try_emplace(fallback.module + '\n' + fallback.op + '\n' + fallback.cause, fallback);
  }
}

Report::Totals Report::totals() const {
  const std::lock_guard lock(mutex_);
  Totals totals{{}, traces_, compiles_, replays_};
  for (const auto& [function, ops] : ran_) {
    for (const auto& [op, count] : ops) totals.ran_on_openvino[op] += count;
  }
  for (const auto& [key, fallback] : fell_back_) totals.fell_back.push_back(fallback);
  return totals;
}

std::string Report::Totals::table() const {
  std::string out = text("ovbridge: ", traces, " traces, ", compiles, " compiles, ", replays, " replays, f32\n");
  size_t width = 16;
  for (const auto& [op, count] : ran_on_openvino) width = std::max(width, op.size() + 2);
  const auto row = [&](const std::string& op, const auto& count) {
    out += text(std::left, std::setw(static_cast<int>(width) + 2), op, std::right, std::setw(5), count, "\n");
  };
  row("Ran on OpenVINO", "count");
  for (const auto& [op, count] : ran_on_openvino) row("  " + op, count);
  out += fell_back.empty() ? "Nothing fell back." : "Fell back to the framework";
  for (const Fallback& fallback : fell_back) {
    out += text("\n  ", fallback.op.empty() ? "the code" : fallback.op, " in ",
                fallback.module.empty() ? "the model itself" : fallback.module, "\n    cause:  ", fallback.cause,
                "\n    remedy: ", fallback.remedy);
  }
  return out;
}

Reporter::Reporter(const Reporter* parent) {
  static std::atomic<int64_t> count = 0;
  id_ = std::to_string(++count);
  if (parent != nullptr) reports_ = parent->reports_;
  reports_.push_back(std::make_shared<Report>());
  warning_ = parent != nullptr ? parent->warning_ : std::make_shared<Warning>();
}

template <class Visit>
void Reporter::each_report(const Visit& visit) const {
  for (const auto& report : reports_) visit(*report);
  each_started(visit);
}

void Reporter::traced() const {
  each_report([](Report& report) { ++report.traces_; });
}

void Reporter::compiled() const {
  each_report([](Report& report) { ++report.compiles_; });
}

void Reporter::placed(const Summary& summary) const {
  each_report([&](Report& report) { report.add(id_, summary); });
}

void Reporter::reused(const Summary& summary) const {
  each_started([&](Report& report) { report.add(id_, summary); });
}

void Reporter::replayed(const Summary& summary) const {
  each_report([](Report& report) { ++report.replays_; });
  reused(summary);
}

void Reporter::warn(const Fallback& fallback) const {
  const std::lock_guard lock(warning_->mutex);
  if (std::exchange(warning_->raised, true)) return;
  warning_->text = "Part of this model runs in the framework, not on OpenVINO. Its report lists every such part.\n" +
                   fallback.message();
}

std::optional<std::string> Reporter::take_warning() const {
  const std::lock_guard lock(warning_->mutex);
  return std::exchange(warning_->text, std::nullopt);
}

}  // namespace ovb::plan

#include "precision/gate.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/precision.h"
#include "base/strings.h"

namespace ovb::precision {
namespace {

// A lead that is smaller may be noise, and is not worth any error.
constexpr double kLeastSpeedUp = 1.05;
// The share of max_error that each round aims at. The last leaves nothing, which bounds the number of compiles.
constexpr std::array kAims = {0.93, 0.85, 0.7, 0.5, 0.25, 0.0};
constexpr Range kSensitivities = {1e-12, 1e6};

std::string rounded(double number) { return text(std::setprecision(2), number); }
std::string times(double speed) { return text(std::fixed, std::setprecision(2), speed, " times the speed of f32"); }

}  // namespace

Gate::Gate(Options options, Terms terms)
    : options_(std::move(options)), terms_(std::move(terms)), best_speed_(kLeastSpeedUp) {
  if (terms_.candidates.empty() && !terms_.rehearsal) decide();
}

bool Gate::considers(Precision precision) const {
  return std::ranges::count(terms_.candidates, precision, &Recipe::precision) > 0;
}

void Gate::meet(const Survey& survey) {
  pinned_sites_ = std::max(pinned_sites_, survey.pinned_sites);
  for (const Site& site : survey.sites)
    sites_.try_emplace(site.key, site, sites_.size()).first->second.site.weights = {};
}

void Gate::add_times(double seconds, double float_seconds) {
  seconds_ += seconds;
  float_seconds_ += float_seconds;
}

bool Gate::is_observed(const Site& site) const {
  return !site.has_activations() || terms_.statistics->contains(site.key);
}

bool Gate::has_weights() const {
  return std::ranges::any_of(sites_, [](const auto& entry) { return entry.second.site.kind != Site::Kind::other; });
}

std::set<Key> Gate::unobserved() const {
  std::set<Key> keys;
  for (const auto& [key, known] : sites_)
    if (considers(Precision::int8) && !is_observed(known.site)) keys.insert(key);
  return keys;
}

bool Gate::is_low(const Site& site, const Recipe& recipe) const {
  return site.takes(recipe.precision) && !recipe.in_float.contains(site.key) &&
         (recipe.precision != Precision::int8 || is_observed(site));
}

std::vector<const Site*> Gate::low_sites(const Recipe& recipe) const {
  std::vector<const Site*> low;
  for (const auto& [key, known] : sites_)
    if (is_low(known.site, recipe)) low.push_back(&known.site);
  return low;
}

// The plugin unpacks a convolution's weights when it compiles, so only linear layers gain speed from smaller ones.
bool Gate::may_pay(Precision precision) const {
  if (precision != Precision::int8_weights && precision != Precision::int4_weights) return true;
  double balance = 0;
  for (const auto& [key, known] : sites_)
    balance += known.site.kind == Site::Kind::linear ? known.site.cost : -known.site.cost;
  return balance > 0;
}

void Gate::start(const std::string& basis, uint64_t inputs) {
  if (!basis.empty()) terms_.basis = basis;
  if (!options_.cache_dir.empty()) {
    std::string identity = text(inputs, ' ', terms_.max_error);
    for (const Recipe& candidate : terms_.candidates)
      identity += text(' ', name(candidate.precision), nlohmann::json(candidate.in_float).dump());
    for (const auto& [key, known] : sites_) identity += text(' ', key, ' ', known.site.cost);
    cache_key_.emplace("precision", options_).add(identity);
    // An earlier search's answer is measured again, but not timed.
    if (const auto stored = runtime::cache_get(options_, *cache_key_)) {
      const auto [precision, in_float] = nlohmann::json::parse(*stored).get<std::pair<Precision, std::set<Key>>>();
      terms_.candidates.assign(precision == Precision::f32 ? 0 : 1, {precision, in_float});
      terms_.timed = false;
      terms_.notes.push_back(text("The choice of ", name(precision), " comes from cache_dir."));
    }
  }
  next_candidate();
}

void Gate::next_candidate() {
  while (next_ < terms_.candidates.size()) {
    recipe_ = terms_.candidates[next_++];
    if (terms_.timed && !may_pay(recipe_.precision)) continue;
    if (!low_sites(recipe_).empty()) {
      round_ = 0;
      sensitivities_.clear();
      kept_.clear();
      has_passed_ = false;
      return measure();
    }
    if (!terms_.timed)
      terms_.notes.push_back(text("No layer can take ", name(recipe_.precision),
                                  ", which is for convolutions and linear layers whose weights stay the same."));
  }
  decide();
  if (cache_key_)
    runtime::cache_put(options_, *cache_key_, nlohmann::json(std::pair(recipe_.precision, recipe_.in_float)).dump());
}

void Gate::measure() {
  task_ = Task::measure;
  is_timing_ = terms_.timed;
  seconds_ = float_seconds_ = 0;
}

bool Gate::is_too_slow() const {
  return terms_.timed && task_ == Task::measure && float_seconds_ <= best_speed_ * seconds_;
}

int64_t Gate::switch_count() const { return std::min(std::ssize(low_sites(recipe_)), kMaxSwitches); }

std::string Gate::progress() const {
  if (task_ == Task::rank) return text("finding the layers that are sensitive to ", name(precision()));
  const size_t kept = recipe_.in_float.size();
  return text("measuring ", name(precision()), kept == 0 ? "" : text(" with ", kept, " layers in f32"));
}

void Gate::judge(double error, double bound) {
  if (task_ == Task::rank) return keep_more_in_float();
  const std::string_view tried = name(precision());
  if (is_too_slow()) {
    if (has_passed_) return next_candidate();
    const double speed = seconds_ > 0 ? float_seconds_ / seconds_ : 1;
    terms_.notes.push_back(text(tried, round_ > 0 ? " within max_error" : "", " runs at ", times(speed), "."));
    return next_candidate();
  }
  log::debug(text("Error ", error, " (up to ", bound, ") on ", terms_.basis, " from ", progress(), "."));
  if (bound <= terms_.max_error) {
    accept(error);
    return !std::exchange(has_passed_, true) && keep_fewer_in_float(bound) ? measure() : next_candidate();
  }
  if (has_passed_) return next_candidate();
  bound_ = std::isnan(bound) ? kInfinity : bound;
  if (round_ > 0) return keep_more_in_float();
  task_ = Task::rank;
  is_timing_ = false;
}

double Gate::sensitivity(const Site* site) const {
  const auto found = sensitivities_.find(site->key);
  return std::clamp(found == sensitivities_.end() ? 0 : found->second, kSensitivities.low, kSensitivities.high);
}

// The squares of the layers' errors add up, roughly, so their shares predict how many must go for the error to pass.
void Gate::keep_more_in_float() {
  std::vector<const Site*> low = low_sites(recipe_);
  double total = 0;
  double mean_cost = 0;
  for (const Site* site : low) {
    total += sensitivity(site);
    mean_cost += site->cost / static_cast<double>(low.size());
  }
  // Of two layers that are as sensitive, the cheaper goes first.
  std::ranges::stable_sort(low, std::greater(),
                           [&](const Site* site) { return sensitivity(site) / (site->cost + mean_cost / 4 + 1); });
  const double aim = kAims.at(round_++);
  const double wanted = total * std::pow(aim * (std::isinf(bound_) ? 0.5 : terms_.max_error / bound_), 2);
  for (const Site* site : low) {
    recipe_.in_float.insert(site->key);
    kept_.push_back(site);
    total -= sensitivity(site);
    if (aim > 0 && total <= wanted) break;
  }
  if (!low_sites(recipe_).empty()) return measure();
  terms_.notes.push_back(text(name(precision()), " misses max_error (", rounded(terms_.max_error), ") on ",
                              terms_.basis, ", by which its error may reach ", rounded(bound_),
                              ", unless every layer stays in f32."));
  next_candidate();
}

// A large error predicts badly, so the first recipe to pass may have room to spare. It gets one try at using that.
bool Gate::keep_fewer_in_float(double bound) {
  double total = 0;
  for (const Site* site : low_sites(recipe_)) total += sensitivity(site);
  const double wanted = total * std::pow(kAims[0] * terms_.max_error / bound, 2);
  const size_t before = kept_.size();
  for (; kept_.size() > 1 && bound > 0 && total + sensitivity(kept_.back()) <= wanted; kept_.pop_back()) {
    total += sensitivity(kept_.back());
    recipe_.in_float.erase(kept_.back()->key);
  }
  return kept_.size() < before;
}

void Gate::accept(double error) {
  best_ = {recipe_, error};
  if (!terms_.timed) return;
  best_speed_ = float_seconds_ / seconds_;
  terms_.notes.push_back(text(name(precision()), " runs at ", times(best_speed_), "."));
}

void Gate::give_up(std::string why) {
  terms_.notes.push_back(std::move(why));
  best_ = {};
  decide();
}

void Gate::decide() {
  recipe_ = best_.recipe;
  task_ = Task::measure;
  is_timing_ = false;
  Verdict& verdict = verdict_.emplace(best_);
  verdict.notes = terms_.notes;
  if (pinned_sites_ > 0)
    verdict.notes.push_back(
        text(pinned_sites_, " layers stay in f32 because the model's code branches on their results."));
  if (precision() == Precision::f32) return;

  std::map<size_t, std::string> kept;
  for (const auto& [key, known] : sites_)
    if (known.site.takes(precision()) && !is_low(known.site)) kept[known.order] = known.site.name;
  for (const auto& [order, layer] : kept) verdict.in_float.push_back(layer);
  const size_t count = low_sites(recipe_).size() + kept.size();
  verdict.notes.push_back(text(
      name(precision()), " has an error of ", rounded(verdict.error), " on ", terms_.basis, ", with ",
      kept.empty() ? "no layer in f32."
                   : text(kept.size(), " of ", count, " layers in f32: ", strings::joined(verdict.in_float), ".")));
  if (precision() == Precision::int8 && !unobserved().empty())
    verdict.notes.push_back(text("The calibration data did not reach ", unobserved().size(), " of those layers."));
}

}  // namespace ovb::precision

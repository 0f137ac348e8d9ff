// The accuracy gate: a search for a precision, and for the layers that must stay in float32 for it to pass.
// Whoever drives it runs the model's regions, which do what the gate's task says, and then has it judge the error.
#pragma once

#include <optional>
#include <set>

#include "precision/statistics.h"
#include "runtime/cache.h"

namespace ovb::precision {

struct Recipe {
  Precision precision = Precision::f32;
  std::set<Key> in_float = {};
};

struct Verdict {
  Recipe recipe = {};
  double error = 0;
  std::vector<std::string> in_float = {};  // The layers' names.
  std::vector<std::string> notes = {};     // Why, in whole sentences.
};

class Gate {
 public:
  enum class Task : uint8_t {
    observe,  // Run in float32, and add to the statistics.
    refer,    // Run in float32.
    measure,  // Run the recipe.
    rank,     // Run in float32, and find what each layer alone would cost.
  };

  struct Terms {
    std::vector<Recipe> candidates = {};
    double max_error = 0;
    bool timed = false;  // A recipe must also be faster than float32 and than any other that passed.
    std::string basis = "the traced inputs";
    std::vector<std::string> notes = {};
    std::shared_ptr<Statistics> statistics = std::make_shared<Statistics>();
    bool rehearsal = false;  // Its regions serve a calibration, and outlast their verification.
  };

  // Ranking takes one run for each switch, so a larger region's layers share them.
  static constexpr int64_t kMaxSwitches = 64;

  Gate(Options options, Terms terms);

  const Options& options() const { return options_; }
  const Terms& terms() const { return terms_; }
  bool considers(Precision precision) const;

  // For the regions.
  void meet(const Survey& survey);
  Task task() const { return task_; }
  bool is_timing() const { return is_timing_; }
  Precision precision() const { return recipe_.precision; }
  bool is_low(const Site& site) const { return is_low(site, recipe_); }
  void add_times(double seconds, double float_seconds);
  void add_sensitivity(Key key, double squared_error) { sensitivities_[key] += squared_error; }

  // For the driver.
  void prepare(Task task) { task_ = task; }  // Before the start.
  bool has_weights() const;
  std::set<Key> unobserved() const;
  // `inputs` tells searches on the same layers apart in the cache.
  void start(const std::string& basis, uint64_t inputs);
  void pause_timing() { is_timing_ = false; }
  bool is_too_slow() const;
  int64_t switch_count() const;
  std::string progress() const;
  void judge(double error) { judge(error, error); }
  // It is `bound` that must pass: what the error may be on other inputs than those that were measured.
  void judge(double error, double bound);
  void give_up(std::string why);
  const std::optional<Verdict>& verdict() const { return verdict_; }

 private:
  struct Known {
    Site site;  // Without its weights.
    size_t order = 0;
  };

  bool is_observed(const Site& site) const;
  bool is_low(const Site& site, const Recipe& recipe) const;
  std::vector<const Site*> low_sites(const Recipe& recipe) const;
  bool may_pay(Precision precision) const;
  void next_candidate();
  void measure();
  double sensitivity(const Site* site) const;
  void keep_more_in_float();
  bool keep_fewer_in_float(double bound);
  void accept(double error);
  void decide();

  Options options_;
  Terms terms_;
  std::map<Key, Known> sites_;
  int64_t pinned_sites_ = 0;
  std::optional<runtime::CacheKey> cache_key_;

  size_t next_ = 0;
  Recipe recipe_;
  Task task_ = Task::refer;
  bool is_timing_ = false;
  size_t round_ = 0;
  double bound_ = 0;
  double seconds_ = 0;
  double float_seconds_ = 0;
  std::map<Key, double> sensitivities_;
  std::vector<const Site*> kept_;  // In the order in which the search has moved them to float.
  bool has_passed_ = false;

  Verdict best_;
  double best_speed_;
  std::optional<Verdict> verdict_;
};

}  // namespace ovb::precision

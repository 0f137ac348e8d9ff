// The traces and plans of one callable, and the policy that decides between replaying, tracing and giving up.
#pragma once

#include <deque>

#include "function/race.h"
#include "function/shapes.h"
#include "plan/plan.h"

namespace ovb::precision {
class Tuner;
}

namespace ovb::function {

struct Decision {
  ovb_action action = OVB_ACTION_DONE;
  int64_t ticket = 0;
};

// A plan, and the trace that it was made from.
struct Variant {
  int64_t ticket = 0;
  std::shared_ptr<const trace::Trace> trace;
  std::shared_ptr<plan::Plan> plan = {};
  int64_t last_used = 0;
  // A guess from traces at other sizes serves a size only after a trace at that size has agreed with it.
  std::optional<std::set<Ints>> confirmed = {};

  bool is_dynamic() const {
    return (plan ? plan->signature().symbol_count() : trace::Signature(*trace).symbol_count()) > 0;
  }
};

// What the host knows about the code that it traces.
enum class Code : uint8_t {
  eager,
  pure,   // It has no host state.
  graph,  // Nor does it read values, so calls of the same sizes run the same ops.
};

// One traced call on its way from the recorder to a published plan.
struct Attempt {
  int64_t context = 0;
  int64_t ticket = 0;
  bool symbolic_host = false;
  Request request = {};
  bool trusted = false;  // It needs no second trace.
  Code code = Code::eager;
  std::shared_ptr<const trace::Trace> trace = {};
  std::optional<Variant> candidate = {};
  plan::Lessons lessons = {};
  int amendments = 0;
  std::shared_ptr<precision::Gate> gate = {};
};

class Function {
 public:
  Function(Options options, std::string module, const Function* parent);

  const Options& options() const { return options_; }
  const plan::Reporter& reporter() const { return *reporter_; }
  precision::Tuner& tuner() const { return *tuner_; }
  // Gives a new function over to a calibration.
  void rehearse(std::shared_ptr<precision::Gate> gate);

  Race& race() { return race_; }
  void timed(int64_t elements, bool gradients, int32_t turn, double seconds);
  Decision select(int64_t context, std::span<const Tensor> inputs, int64_t attempt);

  // Nothing while another thread traces. Each attempt that begins must end.
  // For a `sideless` call the host makes no side traces, so sizes that vary are learnt from the calls that come.
  std::optional<Attempt> begin(int64_t context, const std::vector<trace::Input>& inputs,
                               std::span<const Tensor> tensors, bool symbolic_host, Code code, bool sideless);
  Decision submit(Attempt& attempt, std::span<const std::shared_ptr<const trace::Trace>> side_traces);
  Decision verify(Attempt& attempt, std::span<const Tensor> results, std::optional<std::string> failure);
  void end();

  std::shared_ptr<const plan::Plan> plan(int64_t ticket) const;
  Ints tickets() const;
  void drop(int64_t context, bool weights_changed);
  // Reports it, or throws if fallback is off.
  void fall_back(Fallback fallback) const;

 private:
  struct Context {
    std::vector<Variant> variants;
    std::deque<trace::Signature> eager;  // Calls with nothing in them that pays on OpenVINO.
    std::deque<Variant> pending;         // Traces that wait for a second one like them.
    ShapeHistory shapes;
    std::optional<ovb_action> verdict;
    plan::Summary reason;           // For the verdict, or for the eager calls.
    double misses = 0;              // Paths that were traced in vain. Replays wear it down.
    double traces = 0;              // Likewise for all traces.
    double inference_failures = 0;  // Likewise for runs that OpenVINO has failed.
    bool failed_check = false;      // Since the last trace.
    int weight_changes = 0;
    int unlike_gradients = 0;  // Plans whose gradients were not eager's.
    int64_t last_used = 0;
  };

  Context& context(int64_t key);
  void credit_replays(Context& known) const;
  Fallback inference_fallback(const std::string& failure) const;
  void raise_if_no_fallback(const std::vector<Fallback>& fallbacks) const;
  Decision retreat(Attempt& attempt, Fallback reason);
  Decision match(Attempt& attempt);
  std::optional<Decision> generalise(Attempt& attempt,
                                     std::span<const std::shared_ptr<const trace::Trace>> side_traces);
  Decision build(Attempt& attempt);
  void open_gate(Attempt& attempt) const;
  static bool is_tuning(const Attempt& attempt);
  Decision judge(Attempt& attempt, std::span<const Tensor> results, const std::optional<std::string>& failure);
  Decision reject(Attempt& attempt, Fallback reason);
  bool try_another_batch(const Attempt& attempt);
  Decision check(Attempt& attempt, std::span<const Tensor> results, std::optional<std::string> failure);
  void publish(Attempt& attempt);
  static void drop_spare_plans(Context& known);

  Options options_;
  std::string module_;
  std::shared_ptr<const plan::Reporter> reporter_;
  std::shared_ptr<precision::Tuner> tuner_;  // Shared with its children.
  Race race_;
  std::atomic<bool> tracing_ = false;
  bool has_compiled_ = false;  // In this attempt.
  mutable std::mutex mutex_;   // Guards what follows, and is never held while compiling.
  std::map<int64_t, Context> contexts_;
  std::optional<Variant> on_trial_;
  int64_t clock_ = 0;
  int64_t tickets_ = 0;
};

}  // namespace ovb::function

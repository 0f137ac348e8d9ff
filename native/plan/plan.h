// An immutable program that a host steps through: regions, checks, and ops for the framework.
#pragma once

#include <atomic>
#include <variant>

#include "plan/regions.h"
#include "plan/rival.h"
#include "trace/signature.h"

namespace ovb::runtime {
class Runnable;
}

namespace ovb::precision {
class Gate;
class Region;
}  // namespace ovb::precision

namespace ovb::plan {

class Compiler;
class Plan;

using Slot = int32_t;

// A step that the core runs: it checks its inputs, and then runs a region if it has one.
struct CoreStep {
  struct End {
    Slot slot = 0;
    ValueId value = kNoValue;
    DType dtype = DType::f32;
    Shape shape = {};
    Ints order = {};  // Empty for row-major.
  };
  struct Input : End {
    std::optional<Range> limit = {};
    std::optional<Bytes> expected = {};
    Fallback place = {};
  };
  struct Probe : Region::Probe {
    PortType type;
  };

  std::vector<Input> inputs = {};
  Ints symbols = {};
  std::vector<End> outputs = {};
  std::vector<Probe> probes = {};
  std::shared_ptr<const runtime::Runnable> model = {};
  std::shared_ptr<precision::Region> open = {};  // In place of the model, while the precision is undecided.
  std::optional<Rival> rival = {};

  bool has_region() const { return model != nullptr || open != nullptr; }
};

struct Step {
  std::variant<CoreStep, Node> work;  // A node's tensors are slots here.
  std::vector<Slot> release = {};
};

struct Program {
  std::vector<Step> steps;
  size_t commit = 0;  // The first step with an effect that the caller can see.
  size_t slot_count = 0;
  std::vector<Slot> outputs;
  std::vector<Slot> results;  // Those of the trace, to verify.
  std::vector<Slot> saved;    // What the backward passes read.
  Ints viewed;                // The positions in `saved` of those that autograd would keep a view of.
  std::vector<std::shared_ptr<Plan>> backward;
  Ints folded;
  Shape output_sizes;
  bool random = false;
  bool has_regions = false;
  std::shared_ptr<Compiler> compiler;
  Summary summary;
};

// Compiles the regions, and puts the host's ops between them. `trace` may be a backward pass of `whole`.
Program assemble(const trace::Trace& trace, Regions& regions, const Options& options,
                 const std::shared_ptr<precision::Gate>& gate, const trace::Trace& whole);

class Plan {
 public:
  Plan(Program program, trace::Signature signature, std::shared_ptr<const Reporter> reporter, bool dense_inputs);

  const Program& program() const { return program_; }
  const trace::Signature& signature() const { return signature_; }
  bool is_direct() const { return direct_; }

  // The run-time sizes are the symbols, and then every other symbolic size that the host has to know.
  size_t size_count() const { return signature_.symbol_count() + sizes_.size(); }
  size_t size_index(const Size& size) const { return size_indices_.at(size.str()); }
  void compute_sizes(std::span<const Tensor> inputs, std::span<int64_t> out) const;

  // Each throws Error(OVB_CODE_CHECK_FAILED) if the plan does not hold for these values.
  void run_step(size_t index, std::span<const int64_t> sizes, std::span<const Tensor> tensors) const;
  void run_direct(void* const* data) const;

  // Since the last time that this was asked. Hosts serve most calls without selecting.
  int64_t take_replays() { return new_replays_.exchange(0); }

  // Until then, runs are trials: they are not counted, and what makes one fail is added to the lessons.
  void publish();
  Summary& summary() { return program_.summary; }
  Lessons trial_lessons() const;

 private:
  void add_size(const Size& size);
  void add_sizes(const Argument& argument);
  void count_replay() const;
  void check_input(const CoreStep::Input& input, const Tensor& tensor) const;
  void run_region(const CoreStep& step, std::span<const int64_t> sizes, std::vector<Tensor>& inputs,
                  std::vector<Tensor>& outputs) const;

  Program program_;
  trace::Signature signature_;
  std::shared_ptr<const Reporter> reporter_;
  Shape sizes_;
  std::map<std::string, size_t> size_indices_;
  size_t last_core_step_ = 0;
  bool direct_ = false;
  std::vector<Tensor> direct_tensors_;
  std::atomic<bool> published_ = false;
  mutable std::atomic<int64_t> new_replays_ = 0;
  mutable Lessons trial_lessons_;  // Only the thread that verifies the plan has it yet.
};

// The strides of a dense tensor with these sizes, laid out in this order.
Shape dense_strides(const CoreStep::End& end);

}  // namespace ovb::plan

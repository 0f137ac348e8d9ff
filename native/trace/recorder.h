// Turns the ATen calls that a host observes into a Trace.
#pragma once

#include <set>

#include "trace/memory.h"
#include "trace/trace.h"

namespace ovb::trace {

// Far above real models: a 70B language model traces to about 10,000 ops.
inline constexpr size_t kMaxNodes = 1'000'000;

struct Input {
  std::string name;
  std::string position;
  std::optional<Shape> shape;  // If it is symbolic.
};

struct Return {
  std::vector<Shape> shapes;  // Empty unless they are symbolic.
  bool decomposed = false;
  bool failed = false;
  double seconds = 0;
};

struct Ending {
  std::vector<std::string> names;
  std::string structure;
  Ints watched;
  std::vector<Guard> guards;
  Shape sizes;
  Ints gradients;  // Positions among the outputs.
};

// What the host has to do before it goes on: see ovb_needs.
struct Needs {
  Ints captured;
  Ints written;
};

class Recorder {
 public:
  // `persistent` keeps reporting writes after the trace is abandoned, so that the host can undo them.
  Recorder(const std::vector<Input>& inputs, std::span<const Tensor> tensors, bool persistent);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  // The node's tensor arguments are positions in `tensors`.
  const Needs& call(Node node, std::span<const Tensor> tensors, const Ints& literals);
  void returned(const Return& details, std::span<const Tensor> tensors);
  const Needs& read(const Fallback& place, const Tensor& tensor);
  void abandon(Fallback reason);
  const Needs& outputs(std::span<const Tensor> tensors);
  void backward(std::span<const Tensor> seeds);
  const Needs& gradients(std::span<const Tensor> tensors);
  Trace finish(Ending ending, std::span<const Tensor> externals);

 private:
  using Alias = Memory::Alias;

  // An op that has been called and has not returned.
  struct Frame {
    Node node;
    std::vector<Alias*> read = {};
    std::vector<Alias*> written = {};
    bool done = false;    // Nothing is left to record when it returns.
    bool broken = false;  // Its decomposition cannot be used.
  };

  // Runs `body` on behalf of `place`. A decline there costs the decomposition around it, or else the whole trace.
  void attempt(const Fallback& place, const std::function<void()>& body);
  bool recording() const { return persistent_ || !trace_.abandoned; }

  ValueId add_value(const Tensor& like, Shape shape);
  void append(Node node);
  ValueId emit(Node node, const Tensor& like, const Shape& shape);
  Alias& add_external(const Tensor& tensor, const Shape& shape, bool literal);
  Alias& resolve(const Tensor& tensor, size_t position, bool literal);
  void resolve_arguments(Frame& frame, std::span<const Tensor> tensors, const Ints& literals);
  void announce_write(const Alias& alias);
  void add_check(ValueId value, Bytes expected, const Fallback& place);
  bool record_host_read(const Frame& frame, std::span<const Tensor> tensors);
  void record_results(Frame& frame, std::span<const Tensor> results, const std::vector<Shape>& shapes);
  void record_window(const Node& node, const Tensor& tensor, Alias& base);
  ValueId in_own_layout(Alias& root);
  ValueId epilogue_view(Alias& alias, std::unordered_map<const Alias*, ValueId>& known);
  void refuse_write_to_call(Alias& alias) const;
  void mark_gradients(const Ints& outputs);

  Trace trace_;
  Memory memory_;
  std::vector<Alias*> external_roots_;
  std::vector<Frame> frames_;
  size_t depth_ = 0;  // The number of frames whose decomposition is being recorded.
  Fallback place_;    // The op on whose behalf nodes are being added.
  std::set<int64_t> announced_;
  ValueId forward_values_ = 0;  // The first value of the backward passes.
  std::vector<Result> gradients_;
  Needs needs_;
  int64_t calls_ = 0;
  bool persistent_;
};

}  // namespace ovb::trace

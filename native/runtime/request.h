// One inference request, and the memory that is bound to it.
#pragma once

#include <span>
#include <vector>

#include "base/tensor.h"
#include "runtime/api.h"
#include "runtime/counters.h"

namespace ovb::runtime {

// An output that owns its memory.
struct Result {
  explicit Result(const Tensor& layout);  // Allocates for a row-major tensor.

  Bytes memory;
  Tensor tensor;
};

// Belongs to one thread at a time. Between runs it keeps the addresses that it was given, but does not use them.
class Request {
 public:
  Request(const ov::CompiledModel& model, size_t input_count, size_t output_count);

  void bind_outputs(std::span<const Tensor> outputs);
  void bind_inputs(std::span<const Tensor> inputs);
  void infer(std::span<const Tensor> inputs, bool interruptibly);
  // Runs requests whose inputs are bound on OpenVINO's own threads, side by side. Only there can they be interrupted.
  static void infer_apart(std::span<Request* const> requests);

  // Completes an output that was bound. Throws Error if `check_sizes` finds that OpenVINO gave it other sizes.
  void finish_output(size_t index, const Tensor& tensor, bool check_sizes);
  // An output that was not bound. It is valid until the next run.
  Tensor lend_output(size_t index, DType dtype);

  std::vector<Counter> counters() const { return read_counters(*request_); }

 private:
  struct Binding {
    Handle<ov::Tensor> handle;
    Tensor bound = {};  // What OpenVINO has. Its data is null when that is not known.
    Bytes buffer;       // Stands in for a small tensor.
  };
  using Setter = decltype(Api::infer_request_set_input_tensor_by_index);

  // False if OpenVINO already had the address and the sizes.
  bool bind(Binding& binding, Setter set, size_t index, const Tensor& tensor);
  static void forget(std::vector<Binding>& bindings);
  void finish_run(ov::Status status);

  Handle<ov::Request> request_;
  std::vector<Binding> inputs_;
  std::vector<Binding> outputs_;
};

size_t byte_size(const Tensor& tensor);                  // Of a row-major tensor.
void copy_values(const Tensor& from, const Tensor& to);  // Between row-major tensors of one dtype and size.

}  // namespace ovb::runtime

// One inference request, and the memory that is bound to it.
#pragma once

#include <span>
#include <vector>

#include "base/tensor.h"
#include "runtime/api.h"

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
  // There is a buffer for each input. One that is too small is replaced when it is needed.
  Request(const ov::CompiledModel& model, const std::vector<Bytes>& input_buffers, size_t output_count);

  // Outputs are bound first. `copy` keeps the tensor's address from OpenVINO, which works on a buffer of the request's.
  void bind_output(size_t index, const Tensor& tensor, bool copy);
  void bind_input(size_t index, const Tensor& tensor, bool copy);
  void infer();

  // Completes an output that was bound. Throws Error if `check_sizes` finds that OpenVINO gave it other sizes.
  void finish_output(size_t index, const Tensor& tensor, bool check_sizes);
  // Copies an output that was not bound.
  Result take_output(size_t index, DType dtype) const;

 private:
  struct Binding {
    Handle<ov::Tensor> handle;
    Tensor bound = {};
    Bytes buffer;

    // Points the handle at the tensor or at the buffer. False if it already does.
    bool update(const Tensor& tensor, bool copy);
  };

  Handle<ov::Request> request_;
  std::vector<Binding> inputs_;
  std::vector<Binding> outputs_;
};

// Both take a row-major tensor.
size_t byte_size(const Tensor& tensor);
bool contains(const Tensor& tensor, const void* address);

}  // namespace ovb::runtime

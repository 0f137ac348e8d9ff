#include "runtime/request.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "runtime/interrupt.h"

namespace ovb::runtime {
namespace {

// Copying a tensor of up to this size is quicker than telling OpenVINO of a new address.
constexpr size_t kCopiedBytes = 32768;

// The layout of one of OpenVINO's tensors, without its data.
Tensor layout_of(const ov::Tensor& tensor, DType dtype) {
  ov::Shape shape;
  // The C API cannot describe a scalar's shape, and says so with an error.
  if (api().tensor_get_shape(&tensor, &shape) != 0) return row_major(dtype, {}, nullptr);
  const Ints dims(shape.dims, shape.dims + shape.rank);
  api().shape_free(&shape);
  if (dims.size() > OVB_MAX_RANK)
    throw Error(OVB_CODE_UNSUPPORTED,
                text("Expected an output of at most ", OVB_MAX_RANK, " dimensions, but found ", dims.size(), "."));
  return row_major(dtype, dims, nullptr);
}

void copy_bytes(void* to, const void* from, size_t size) {
  if (to != from && size > 0) std::memcpy(to, from, size);
}

}  // namespace

size_t byte_size(const Tensor& tensor) { return static_cast<size_t>(element_count(tensor) * item_size(dtype(tensor))); }

void copy_values(const Tensor& from, const Tensor& to) { copy_bytes(to.data, from.data, byte_size(from)); }

// The extra byte gives an empty tensor an address too.
Result::Result(const Tensor& layout) : memory(byte_size(layout) + 1), tensor(layout) { tensor.data = memory.data(); }

Request::Request(const ov::CompiledModel& model, size_t input_count, size_t output_count)
    : request_(create<ov::Request>("create a request", api().compiled_model_create_infer_request, &model)),
      inputs_(input_count),
      outputs_(output_count) {}

bool Request::bind(Binding& binding, Setter set, size_t index, const Tensor& tensor) {
  void* data = tensor.data;
  if (const size_t size = byte_size(tensor); size <= kCopiedBytes) {
    if (binding.buffer.size() <= size) binding.buffer = Bytes(size + 1);
    data = binding.buffer.data();
  }
  if (binding.bound.data == data && std::ranges::equal(sizes(binding.bound), sizes(tensor))) return false;
  binding.bound = tensor;
  binding.bound.data = nullptr;
  binding.handle = create<ov::Tensor>("wrap a tensor", api().tensor_create_from_host_ptr, element_type(dtype(tensor)),
                                      ov::Shape{tensor.rank, tensor.sizes}, data);
  check(set(request_.get(), index, binding.handle.get()), "take a tensor");
  binding.bound.data = data;
  return true;
}

void Request::forget(std::vector<Binding>& bindings) {
  for (Binding& binding : bindings) binding.bound.data = nullptr;
}

void Request::bind_outputs(std::span<const Tensor> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i)
    // Where an output is also an input, OpenVINO has one place for both, and the input must be the last to take it.
    if (bind(outputs_[i], api().infer_request_set_output_tensor_by_index, i, outputs[i])) forget(inputs_);
}

void Request::bind_inputs(std::span<const Tensor> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    bind(inputs_[i], api().infer_request_set_input_tensor_by_index, i, inputs[i]);
    copy_bytes(inputs_[i].bound.data, inputs[i].data, byte_size(inputs[i]));
  }
}

void Request::finish_run(ov::Status status) {
  if (status != 0) forget(outputs_);  // OpenVINO may have resized some of them.
  check(status, "run the model");
}

// It returns only when none of them uses its tensors any more. One that is cancelled lets go between two layers.
void Request::infer_apart(std::span<Request* const> requests) {
  std::vector<ov::Status> statuses(requests.size());
  std::ranges::transform(requests, statuses.begin(), [](Request* each) {
    const ov::Status status = api().infer_request_start_async(each->request_.get());
    return status == 0 ? ov::kNotReady : status;
  });
  bool stopped = false;
  for (size_t i = 0; i < requests.size(); ++i) {
    while (statuses[i] == ov::kNotReady) {
      statuses[i] = api().infer_request_wait_for(requests[i]->request_.get(), kInterruptPeriod.count());
      if (statuses[i] != ov::kNotReady || stopped || !should_stop()) continue;
      stopped = true;
      for (Request* each : requests) {
        api().infer_request_cancel(each->request_.get());
        forget(each->outputs_);
      }
    }
  }
  if (stopped) throw Interrupted();
  for (size_t i = 0; i < requests.size(); ++i) requests[i]->finish_run(statuses[i]);
}

void Request::infer(std::span<const Tensor> inputs, bool interruptibly) {
  bind_inputs(inputs);
  interruptibly ? infer_apart(std::array{this}) : finish_run(api().infer_request_infer(request_.get()));
}

void Request::finish_output(size_t index, const Tensor& tensor, bool check_sizes) {
  Binding& output = outputs_.at(index);
  if (check_sizes) {
    const Tensor actual = layout_of(*output.handle, dtype(tensor));
    if (!std::ranges::equal(sizes(actual), sizes(tensor))) {
      forget(outputs_);
      throw Error(OVB_CODE_OPENVINO, text("Expected output ", index, " to be ", describe(tensor),
                                          ", but OpenVINO gave ", describe(actual), "."));
    }
  }
  copy_bytes(tensor.data, output.bound.data, byte_size(tensor));
}

Tensor Request::lend_output(size_t index, DType dtype) {
  Handle<ov::Tensor>& output = outputs_.at(index).handle;
  output = create<ov::Tensor>("give an output", api().infer_request_get_output_tensor_by_index, request_.get(), index);
  Tensor tensor = layout_of(*output, dtype);
  if (byte_size(tensor) > 0) check(api().tensor_data(output.get(), &tensor.data), "give an output");
  return tensor;
}

}  // namespace ovb::runtime

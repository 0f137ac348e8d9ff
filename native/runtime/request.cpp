#include "runtime/request.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "base/error.h"

namespace ovb::runtime {
namespace {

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

bool contains(const Tensor& tensor, const void* address) {
  const auto* first = static_cast<const std::byte*>(tensor.data);
  const std::less<const void*> before;
  return !before(address, first) && before(address, first + byte_size(tensor));
}

// The extra byte gives an empty tensor an address too.
Result::Result(const Tensor& layout) : memory(byte_size(layout) + 1), tensor(layout) { tensor.data = memory.data(); }

Request::Request(const ov::CompiledModel& model, const std::vector<Bytes>& input_buffers, size_t output_count)
    : request_(create<ov::Request>("create a request", api().compiled_model_create_infer_request, &model)),
      inputs_(input_buffers.size()),
      outputs_(output_count) {
  for (size_t i = 0; i < inputs_.size(); ++i) inputs_[i].buffer = input_buffers[i];
}

bool Request::Binding::update(const Tensor& tensor, bool copy) {
  void* data = tensor.data;
  if (const size_t size = byte_size(tensor); copy || size == 0) {  // Even an empty tensor needs an address.
    if (buffer.size() <= size) buffer = Bytes(size + 1);
    data = buffer.data();
  }
  if (handle && bound.data == data && std::ranges::equal(sizes(bound), sizes(tensor))) return false;
  handle = create<ov::Tensor>("wrap a tensor", api().tensor_create_from_host_ptr, element_type(dtype(tensor)),
                              ov::Shape{tensor.rank, tensor.sizes}, data);
  bound = tensor;
  bound.data = data;
  return true;
}

void Request::bind_output(size_t index, const Tensor& tensor, bool copy) {
  Binding& output = outputs_.at(index);
  if (!output.update(tensor, copy)) return;
  // Where an output is also an input, OpenVINO has one place for both, and the input must be the last to take it.
  for (Binding& input : inputs_) input.bound.data = nullptr;
  const ov::Status status = api().infer_request_set_output_tensor_by_index(request_.get(), index, output.handle.get());
  if (status != 0) output.bound.data = nullptr;
  check(status, "take an output");
}

void Request::bind_input(size_t index, const Tensor& tensor, bool copy) {
  Binding& input = inputs_.at(index);
  if (input.update(tensor, copy)) {
    const ov::Status status = api().infer_request_set_input_tensor_by_index(request_.get(), index, input.handle.get());
    if (status != 0) input.bound.data = nullptr;
    check(status, "take an input");
  }
  copy_bytes(input.bound.data, tensor.data, byte_size(tensor));
}

void Request::infer() {
  const ov::Status status = api().infer_request_infer(request_.get());
  if (status != 0)
    for (Binding& output : outputs_) output.bound.data = nullptr;  // OpenVINO may have resized some of them.
  check(status, "run the model");
}

void Request::finish_output(size_t index, const Tensor& tensor, bool check_sizes) {
  Binding& output = outputs_.at(index);
  if (check_sizes) {
    const Tensor actual = layout_of(*output.handle, dtype(tensor));
    if (!std::ranges::equal(sizes(actual), sizes(tensor))) {
      for (Binding& each : outputs_) each.bound.data = nullptr;
      throw Error(OVB_CODE_OPENVINO, text("Expected output ", index, " to be ", describe(tensor),
                                          ", but OpenVINO gave ", describe(actual), "."));
    }
  }
  copy_bytes(tensor.data, output.bound.data, byte_size(tensor));
}

Result Request::take_output(size_t index, DType dtype) const {
  const Handle<ov::Tensor> output =
      create<ov::Tensor>("give an output", api().infer_request_get_output_tensor_by_index, request_.get(), index);
  Result result(layout_of(*output, dtype));
  if (const size_t size = byte_size(result.tensor); size > 0) {
    void* data = nullptr;
    check(api().tensor_data(output.get(), &data), "give an output");
    copy_bytes(result.tensor.data, data, size);
  }
  return result;
}

}  // namespace ovb::runtime

#include "runtime/model.h"

#include <algorithm>

#include "base/error.h"

namespace ovb::runtime {
namespace {

// Copying a tensor of up to this size is quicker than telling OpenVINO of a new address.
constexpr size_t kCopiedBytes = 32768;

Endpoint describe_port(const ov::Port& port, std::string unnamed) {
  Endpoint endpoint;
  char* name = nullptr;
  endpoint.name = api().port_get_any_name(&port, &name) == 0 ? take_string(name) : std::move(unnamed);

  ov::ElementType type = 0;
  check(api().port_get_element_type(&port, &type), "describe the model");
  const std::optional<DType> dtype = dtype_of(type);
  if (!dtype)
    throw Error(OVB_CODE_UNSUPPORTED, text("Expected `", endpoint.name,
                                           "` to hold booleans, integers or floats of 8 "
                                           "to 64 bits, but found OpenVINO's element type ",
                                           type, "."));
  endpoint.dtype = *dtype;

  ov::PartialShape shape;
  check(api().port_get_partial_shape(&port, &shape), "describe the model");
  const std::unique_ptr<ov::PartialShape, void (*)(ov::PartialShape*)> owner(&shape, api().partial_shape_free);
  if (shape.rank.min != shape.rank.max || shape.rank.min < 0) return endpoint;
  if (shape.rank.min > OVB_MAX_RANK)
    throw Error(OVB_CODE_UNSUPPORTED, text("Expected `", endpoint.name, "` to have at most ", OVB_MAX_RANK,
                                           " dimensions, but found ", shape.rank.min, "."));
  Ints& sizes = endpoint.sizes.emplace();
  for (const ov::Interval& dim : std::span(shape.dims, static_cast<size_t>(shape.rank.min)))
    sizes.push_back(dim.min == dim.max ? dim.min : -1);
  return endpoint;
}

std::vector<Endpoint> describe_ports(const ov::Model& model, std::string_view kind,
                                     decltype(Api::model_inputs_size) count_ports,
                                     decltype(Api::model_const_input_by_index) get_port) {
  size_t count = 0;
  check(count_ports(&model, &count), "describe the model");
  std::vector<Endpoint> endpoints;
  endpoints.reserve(count);
  for (size_t i = 0; i < count; ++i)
    endpoints.push_back(
        describe_port(*create<ov::Port>("describe the model", get_port, &model, i), text(kind, "_", i)));
  return endpoints;
}

Handle<ov::Model> read(const write::Ir& ir) {
  const auto size = static_cast<int64_t>(ir.weights.size());
  Handle<ov::Tensor> weights;
  if (size > 0)
    weights = create<ov::Tensor>("take the weights", api().tensor_create_from_host_ptr, element_type(DType::u8),
                                 ov::Shape{1, &size}, ir.weights.data());
  return create<ov::Model>("read the model", api().core_read_model_from_memory_buffer, api().core, ir.xml.data(),
                           ir.xml.size(), weights.get());
}

bool has_one_stream(const ov::CompiledModel& model) {
  char* streams = nullptr;
  return api().compiled_model_get_property(&model, "NUM_STREAMS", &streams) == 0 && take_string(streams) == "1";
}

}  // namespace

bool Endpoint::is_static() const {
  return sizes && std::ranges::all_of(*sizes, [](int64_t size) { return size >= 0; });
}

// Borrows a request from the pool for one run.
//
// The CPU plugin tells which layers work in place by comparing addresses, before it has moved on from the last run's
// outputs. An input at such an address, as in `x = model(x)`, would be overwritten, so it is passed as a copy.
class Model::Lease {
 public:
  Lease(const Model& model, std::span<const Tensor> inputs, std::span<const Tensor> outputs)
      : activity_(model.needs_), model_(model), inputs_(inputs), outputs_(outputs) {
    if (inputs.size() != model.inputs_.size())
      throw Error(OVB_CODE_INTERNAL,
                  text("Expected ", model.inputs_.size(), " inputs, but found ", inputs.size(), "."));
    const std::scoped_lock lock(model.mutex_);
    pooled_ = &model.idle_request(inputs);
    pooled_->shielded.clear();
    for (const Tensor& input : inputs) pooled_->shielded.push_back(model.was_written(input));
    pooled_->written.reserve(pooled_->written.size() + outputs.size());
    pooled_->busy = true;
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  ~Lease() {
    const std::scoped_lock lock(model_.mutex_);
    std::vector<const void*>& written = pooled_->written;
    if (inferred_) written.clear();  // After a failure, the plugin may point to the old outputs or to the new ones.
    for (size_t i = 0; i < outputs_.size(); ++i)
      if (model_.outputs_[i].is_static() && !model_.copies_output(i, outputs_[i])) written.push_back(outputs_[i].data);
    pooled_->busy = false;
  }

  Request& request() const { return pooled_->request; }

  void infer() {
    for (size_t i = 0; i < inputs_.size(); ++i)
      request().bind_input(i, inputs_[i], pooled_->shielded[i] || byte_size(inputs_[i]) <= kCopiedBytes);
    request().infer();
    inferred_ = true;
  }

 private:
  Activity activity_;
  const Model& model_;
  std::span<const Tensor> inputs_;
  std::span<const Tensor> outputs_;
  Pooled* pooled_ = nullptr;
  bool inferred_ = false;
};

std::shared_ptr<const Model> Model::compile(const Network& network, const Options& options) {
  return std::make_shared<const Model>(write::to_ir(network), options);
}

Model::Model(const write::Ir& ir, const Options& options)
    : weights_(ir.weights),
      needs_(options.device == "CPU" ? Activity::Needs::calling_thread : Activity::Needs::threads) {
  const Activity activity(Activity::Needs::threads);
  require_device(options.device);
  const Handle<ov::Model> model = read(ir);
  inputs_ = describe_ports(*model, "input", api().model_inputs_size, api().model_const_input_by_index);
  outputs_ = describe_ports(*model, "output", api().model_outputs_size, api().model_const_output_by_index);

  const bool dynamic =
      !std::ranges::all_of(inputs_, &Endpoint::is_static) || !std::ranges::all_of(outputs_, &Endpoint::is_static);
  const std::map<std::string, std::string> settings = compile_properties(options, ir.work, dynamic);
  std::vector<ov::Property> properties;
  properties.reserve(settings.size());
  for (const auto& [key, value] : settings) properties.push_back({key.c_str(), value.c_str()});
  compiled_ =
      create<ov::CompiledModel>("compile the model for " + options.device, api().core_compile_model_props, api().core,
                                model.get(), options.device.c_str(), properties.size(), properties.data());
  // Only then is it known which addresses the plugin holds, and that it allocates nothing at one of them (see Lease).
  writes_in_place_ = options.device == "CPU" && !dynamic && has_one_stream(*compiled_);
  wait_for_activity_at_exit();
}

bool Model::was_written(const Tensor& memory) const {
  return std::ranges::any_of(pool_, [&](const std::unique_ptr<Pooled>& pooled) {
    return std::ranges::any_of(pooled->written, [&](const void* address) { return contains(memory, address); });
  });
}

Model::Pooled& Model::idle_request(std::span<const Tensor> inputs) const {
  if (const auto idle = std::ranges::find(pool_, false, &Pooled::busy); idle != pool_.end()) return **idle;
  // The allocator may offer an output that the caller has freed, which is no place for the copy of an input either.
  std::vector<Bytes> buffers;
  std::vector<Result> offered;
  for (const Tensor& input : inputs) {
    while (was_written(offered.emplace_back(input).tensor)) continue;
    buffers.push_back(offered.back().memory);
  }
  return *pool_.emplace_back(new Pooled{Request(*compiled_, buffers, outputs_.size())});
}

bool Model::copies_output(size_t index, const Tensor& tensor) const {
  // The plugin itself copies an output whose sizes vary, and keeps no address of it.
  return byte_size(tensor) <= kCopiedBytes || (!writes_in_place_ && outputs_[index].is_static());
}

void Model::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  if (outputs.size() != outputs_.size())
    throw Error(OVB_CODE_INTERNAL, text("Expected ", outputs_.size(), " outputs, but found ", outputs.size(), "."));
  Lease lease(*this, inputs, outputs);
  for (size_t i = 0; i < outputs.size(); ++i) lease.request().bind_output(i, outputs[i], copies_output(i, outputs[i]));
  lease.infer();
  for (size_t i = 0; i < outputs.size(); ++i) lease.request().finish_output(i, outputs[i], !outputs_[i].is_static());
}

std::vector<Result> Model::run(std::span<const Tensor> inputs) const {
  Lease lease(*this, inputs, {});
  lease.infer();
  std::vector<Result> results;
  results.reserve(outputs_.size());
  for (size_t i = 0; i < outputs_.size(); ++i) results.push_back(lease.request().take_output(i, outputs_[i].dtype));
  return results;
}

}  // namespace ovb::runtime

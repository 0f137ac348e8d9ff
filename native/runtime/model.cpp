#include "runtime/model.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "runtime/cache.h"
#include "runtime/interrupt.h"
#include "runtime/threads.h"

namespace ovb::runtime {
namespace {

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
  if (!ir.file.empty()) {
    const ov::Property copy_weights = {"ENABLE_MMAP", "NO"};  // The files may change once the model is loaded.
    check(api().core_set_properties(api().core, nullptr, 1, &copy_weights), "read the model");
    return create<ov::Model>("read the model", api().core_read_model, api().core, ir.file.string().c_str(), nullptr);
  }
  const auto size = static_cast<int64_t>(ir.weights.size());
  Handle<ov::Tensor> weights;
  if (size > 0)
    weights = create<ov::Tensor>("take the weights", api().tensor_create_from_host_ptr, element_type(DType::u8),
                                 ov::Shape{1, &size}, ir.weights.data());
  return create<ov::Model>("read the model", api().core_read_model_from_memory_buffer, api().core, ir.xml.data(),
                           ir.xml.size(), weights.get());
}

void check_count(size_t expected, size_t found) {
  if (expected != found)
    throw Error(OVB_CODE_INTERNAL, text("Expected ", expected, " tensors, but found ", found, "."));
}

bool is_dynamic(const Model& model) {
  return !std::ranges::all_of(model.inputs(), &Endpoint::is_static) ||
         !std::ranges::all_of(model.outputs(), &Endpoint::is_static);
}

// A plan passes sizes as scalars, and OpenVINO's own tools write -1 for those that vary. ONNX does not tell.
bool may_resize_inside(const write::Ir& ir, const std::vector<Endpoint>& inputs) {
  const auto is_size = [](const Endpoint& input) { return input.dtype == DType::i64 && input.sizes == Ints(); };
  return std::ranges::any_of(inputs, is_size) || !ir.xml.starts_with('<') ||
         ir.xml.find("<dim>-1<") != std::string::npos;
}

std::vector<Result> copies_of(std::span<const Tensor> tensors) {
  std::vector<Result> copies;
  for (const Tensor& tensor : tensors) copy_values(tensor, copies.emplace_back(tensor).tensor);
  return copies;
}

std::vector<Tensor> tensors_of(const std::vector<Result>& results) {
  std::vector<Tensor> tensors(results.size());
  std::ranges::transform(results, tensors.begin(), &Result::tensor);
  return tensors;
}

std::vector<ov::Property> listed(const Properties& settings) {
  std::vector<ov::Property> properties;
  properties.reserve(settings.size());
  for (const auto& [key, value] : settings) properties.push_back({key.c_str(), value.c_str()});
  return properties;
}

// An import takes no properties, and forgets those of the compile step: on a CPU with bf16, f32 would become that.
// It does follow its core's, so each set of properties has a core, which lives as long as the process.
ov::Core* core_with(const std::string& device, const Properties& settings) {
  static std::mutex mutex;
  static auto* const cores = new std::map<std::pair<std::string, Properties>, ov::Core*>;
  const std::scoped_lock lock(mutex);
  ov::Core*& core = (*cores)[{device, settings}];
  if (core == nullptr) check(api().core_create(&core), "start");
  for (const auto& [member, own] : properties_by_member(device, settings)) {
    const std::vector<ov::Property> properties = listed(own);
    check(api().core_set_properties(core, member.c_str(), properties.size(), properties.data()), "set up " + member);
  }
  return core;
}

// What OpenVINO has made, with the memory that it reads until it is freed.
template <class T>
struct Backed {
  Bytes memory;
  Handle<T> handle;
};

using Source = std::shared_ptr<const Backed<ov::Model>>;

Handle<ov::CompiledModel> compile_for(const std::string& device, const Source& source, const Properties& wanted) {
  const auto compile = [device, source, settings = within_thread_limit(wanted)] {
    const std::vector<ov::Property> properties = listed(settings);
    return Backed<ov::CompiledModel>{
        source->memory,
        create<ov::CompiledModel>("compile the model for " + device, api().core_compile_model_props, api().core,
                                  source->handle.get(), device.c_str(), properties.size(), properties.data())};
  };
  return wait_interruptibly(compile).handle;
}

Handle<ov::CompiledModel> import_for(const std::string& device, const Bytes& file, size_t offset,
                                     const Properties& wanted) {
  const auto import = [device, file, offset, core = core_with(device, within_thread_limit(wanted))] {
    const std::string_view exported = write::text_of(file).substr(offset);
    return Backed<ov::CompiledModel>{
        file, create<ov::CompiledModel>("import the model for " + device, api().core_import_model, core,
                                        exported.data(), exported.size(), device.c_str())};
  };
  return wait_interruptibly(import).handle;
}

}  // namespace

bool Endpoint::is_static() const {
  return sizes && std::ranges::all_of(*sizes, [](int64_t size) { return size >= 0; });
}

// A run that stops midway leaves the CPU plugin with some layers' sizes updated and others not, and a later run then
// gives wrong results. So where sizes vary, a failure spoils what was compiled, and the next call compiles it again.
struct Model::Compiled {
  explicit Compiled(Handle<ov::CompiledModel> made) : handle(std::move(made)) {}

  Handle<ov::CompiledModel> handle;
  std::list<Request> idle;
  std::atomic<bool> spoiled = false;
};

std::shared_ptr<Model::Compiled> Model::compiled() const {
  if (compiled_->spoiled) compiled_ = std::make_shared<Compiled>(compile_again_());
  return compiled_;
}

// Borrows a request from the pool for one run. Moving it between lists allocates nothing, so returning it cannot fail.
class Model::Lease {
 public:
  explicit Lease(const Model& model) : model_(model), turn_(model.turn_, std::defer_lock) {
    if (model.takes_turns_) turn_.lock();  // As in OpenVINO, but a failure is then known before the next run begins.
    const std::scoped_lock lock(model.mutex_);
    compiled_ = model.compiled();
    std::list<Request>& idle = compiled_->idle;
    if (idle.empty()) idle.emplace_front(*compiled_->handle, model.inputs_.size(), model.outputs_.size());
    held_.splice(held_.begin(), idle, idle.begin());
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  ~Lease() {
    const std::scoped_lock lock(model_.mutex_);
    compiled_->idle.splice(compiled_->idle.begin(), held_);
  }

  Request* operator->() { return &held_.front(); }
  const ov::CompiledModel* compiled() const { return compiled_->handle.get(); }

  void infer(std::span<const Tensor> inputs, bool interruptibly) {
    try {
      model_.openmp_.rest_during([&] { held_.front().infer(inputs, interruptibly); });
    } catch (...) {
      if (model_.may_resize_) compiled_->spoiled = true;
      throw;
    }
    if (compiled_->spoiled)
      throw Error(OVB_CODE_OPENVINO, "Another call of this model failed beside this one. Call it again.");
    if (turn_) turn_.unlock();
  }

 private:
  Activity activity_;
  const Model& model_;
  std::unique_lock<std::mutex> turn_;
  std::shared_ptr<Compiled> compiled_;
  std::list<Request> held_;
};

std::shared_ptr<const Model> Model::compile(Network network, const Options& options) {
  return compile_or_import(write::to_ir(std::move(network)), options);
}

Model::Model(const write::Ir& ir, const Options& options) : weights_(ir.weights), device_(options.device) {
  const auto start = std::chrono::steady_clock::now();
  const Activity activity;
  require_device(options.device);
  const auto source = std::make_shared<const Backed<ov::Model>>(Backed<ov::Model>{weights_, read(ir)});
  const Handle<ov::Model>& model = source->handle;
  inputs_ = describe_ports(*model, "input", api().model_inputs_size, api().model_const_input_by_index);
  outputs_ = describe_ports(*model, "output", api().model_outputs_size, api().model_const_output_by_index);

  may_resize_ = is_dynamic(*this) || may_resize_inside(ir, inputs_);
  properties_ = compile_properties(options, ir.grain, is_dynamic(*this), ir.notes.arithmetic);
  Handle<ov::CompiledModel> compiled;
  try {
    compiled = compile_for(options.device, source, properties_);
  } catch (const Error& error) {
    // The CPU plugin fuses elementwise chains into snippets, and gives up when one needs more registers than there are.
    if (std::string_view(error.what()).find("snippet") == std::string_view::npos) throw;
    properties_["SNIPPETS_MODE"] = "DISABLE";
    compiled = compile_for(options.device, source, properties_);
  }
  if (may_resize_) compile_again_ = [this, source] { return compile_for(device_, source, properties_); };
  finish(std::move(compiled), "Compiled", start);
}

Model::Model(Bytes file, size_t offset, std::string device, Properties properties, std::vector<Endpoint> inputs,
             std::vector<Endpoint> outputs)
    : weights_(std::move(file)),
      device_(std::move(device)),
      properties_(std::move(properties)),
      inputs_(std::move(inputs)),
      outputs_(std::move(outputs)) {
  const auto start = std::chrono::steady_clock::now();
  const Activity activity;
  compile_again_ = [this, offset] { return import_for(device_, weights_, offset, properties_); };
  finish(compile_again_(), "Imported", start);
}

void Model::finish(Handle<ov::CompiledModel> compiled, std::string_view how,
                   std::chrono::steady_clock::time_point start) {
  compiled_ = std::make_shared<Compiled>(std::move(compiled));
  const auto hint = properties_.find("PERFORMANCE_HINT");
  takes_turns_ = may_resize_ && device_ == "CPU" && hint != properties_.end() && hint->second == "LATENCY" &&
                 !properties_.contains("NUM_STREAMS");
  if (const auto threads = properties_.find("INFERENCE_NUM_THREADS");
      threads != properties_.end() && threads->second == "1")
    openmp_.leave_alone();
  wait_for_activity_at_exit();
  profiled_ = properties_.contains("PERF_COUNT") && properties_.at("PERF_COUNT") == "YES";
  const auto elapsed = std::chrono::duration_cast<std::chrono::milliseconds>(std::chrono::steady_clock::now() - start);
  std::string message = text(how, " a network for ", device_, " in ", elapsed.count(), " ms.");
  // Asking AUTO would wait for the device that it is still compiling for.
  for (const auto& [property, label] : {std::pair{"INFERENCE_NUM_THREADS", " Threads: "},
                                        {"OPTIMAL_NUMBER_OF_INFER_REQUESTS", " Calls that can run at once: "}}) {
    if (char* value = nullptr; !device_.starts_with("AUTO") &&
                               api().compiled_model_get_property(compiled_->handle.get(), property, &value) == 0)
      message += text(label, take_string(value), ".");
  }
  log::info(std::move(message));
}

std::vector<Counter> Model::counters() const { return Lease(*this)->counters(); }

void Model::export_to(const std::filesystem::path& path) const {
  const Lease lease(*this);
  check(api().compiled_model_export_model(lease.compiled(), path.string().c_str()), "export the model for " + device_);
}

// Cancelling would spoil a model whose sizes vary. So a long run of one works `apart`, on copies, and is left to end.
template <class Here, class Apart>
void Model::dispatch(std::span<const Tensor> inputs, const Here& here, const Apart& apart) const {
  check_count(inputs_.size(), inputs.size());
  if (!is_interruptible()) return here(false);
  size_t bytes = 0;
  for (const Tensor& input : inputs) bytes += byte_size(input);
  pace_.measure(bytes, [&](bool is_long) { is_long&& may_resize_ ? apart() : here(is_long); });
}

void Model::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  check_count(outputs_.size(), outputs.size());
  const auto apart = [&] {
    const std::vector<Result> results(outputs.begin(), outputs.end());
    wait_interruptibly([self = shared_from_this(), copies = copies_of(inputs), results] {
      self->run_here(tensors_of(copies), tensors_of(results), false);
    });
    for (size_t i = 0; i < outputs.size(); ++i) copy_values(results[i].tensor, outputs[i]);
  };
  dispatch(inputs, [&](bool interruptibly) { run_here(inputs, outputs, interruptibly); }, apart);
}

void Model::run_here(std::span<const Tensor> inputs, std::span<const Tensor> outputs, bool interruptibly) const {
  Lease request(*this);
  request->bind_outputs(outputs);
  request.infer(inputs, interruptibly);
  for (size_t i = 0; i < outputs.size(); ++i) request->finish_output(i, outputs[i], !outputs_[i].is_static());
}

std::vector<Result> Model::run(std::span<const Tensor> inputs) const {
  std::vector<Result> results;
  run_and_read(inputs, [&](std::span<const Tensor> outputs) { results = copies_of(outputs); });
  return results;
}

void Model::run_and_read(std::span<const Tensor> inputs,
                         const std::function<void(std::span<const Tensor>)>& read) const {
  const auto apart = [&] {
    const std::vector<Result> results = wait_interruptibly([self = shared_from_this(), copies = copies_of(inputs)] {
      std::vector<Result> found;
      self->read_here(tensors_of(copies), [&](std::span<const Tensor> outputs) { found = copies_of(outputs); }, false);
      return found;
    });
    read(tensors_of(results));
  };
  dispatch(inputs, [&](bool interruptibly) { read_here(inputs, read, interruptibly); }, apart);
}

void Model::read_here(std::span<const Tensor> inputs, const std::function<void(std::span<const Tensor>)>& read,
                      bool interruptibly) const {
  Lease request(*this);
  request.infer(inputs, interruptibly);
  std::vector<Tensor> outputs;
  outputs.reserve(outputs_.size());
  for (size_t i = 0; i < outputs_.size(); ++i) outputs.push_back(request->lend_output(i, outputs_[i].dtype));
  read(outputs);
}

void Model::run_together(std::span<const std::vector<Tensor>> calls,
                         const std::function<void(std::span<const Tensor>)>& read) const {
  std::list<Lease> leases;
  std::vector<Request*> requests;
  for (const std::vector<Tensor>& inputs : calls) {
    check_count(inputs_.size(), inputs.size());
    requests.emplace_back(leases.emplace_back(*this).operator->())->bind_inputs(inputs);
  }
  openmp_.rest_during([&] { Request::infer_apart(requests); });
  std::vector<Tensor> outputs;
  outputs.reserve(calls.size() * outputs_.size());
  for (Request* request : requests) {
    for (size_t i = 0; i < outputs_.size(); ++i) outputs.push_back(request->lend_output(i, outputs_[i].dtype));
  }
  read(outputs);
}

}  // namespace ovb::runtime

#include "runtime/model.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "runtime/cache.h"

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

std::vector<ov::Property> listed(const Properties& settings) {
  std::vector<ov::Property> properties;
  properties.reserve(settings.size());
  for (const auto& [key, value] : settings) properties.push_back({key.c_str(), value.c_str()});
  return properties;
}

Activity::Needs needs_of(const std::string& device) {
  return device == "CPU" ? Activity::Needs::calling_thread : Activity::Needs::threads;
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

Handle<ov::CompiledModel> compile_for(const std::string& device, const ov::Model& model, const Properties& settings) {
  const std::vector<ov::Property> properties = listed(settings);
  return create<ov::CompiledModel>("compile the model for " + device, api().core_compile_model_props, api().core,
                                   &model, device.c_str(), properties.size(), properties.data());
}

}  // namespace

bool Endpoint::is_static() const {
  return sizes && std::ranges::all_of(*sizes, [](int64_t size) { return size >= 0; });
}

// Borrows a request from the pool for one run. Moving it between lists allocates nothing, so returning it cannot fail.
class Model::Lease {
 public:
  explicit Lease(const Model& model) : activity_(model.needs_), model_(model) {
    const std::scoped_lock lock(model.mutex_);
    if (model.idle_.empty()) model.idle_.emplace_front(*model.compiled_, model.inputs_.size(), model.outputs_.size());
    held_.splice(held_.begin(), model.idle_, model.idle_.begin());
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  ~Lease() {
    const std::scoped_lock lock(model_.mutex_);
    model_.idle_.splice(model_.idle_.begin(), held_);
  }

  Request* operator->() { return &held_.front(); }

 private:
  Activity activity_;
  const Model& model_;
  std::list<Request> held_;
};

std::shared_ptr<const Model> Model::compile(const Network& network, const Options& options) {
  return compile_or_import(write::to_ir(network), options);
}

Model::Model(const write::Ir& ir, const Options& options)
    : weights_(ir.weights), device_(options.device), needs_(needs_of(device_)) {
  const auto start = std::chrono::steady_clock::now();
  const Activity activity(Activity::Needs::threads);
  require_device(options.device);
  const Handle<ov::Model> model = read(ir);
  inputs_ = describe_ports(*model, "input", api().model_inputs_size, api().model_const_input_by_index);
  outputs_ = describe_ports(*model, "output", api().model_outputs_size, api().model_const_output_by_index);

  const bool dynamic =
      !std::ranges::all_of(inputs_, &Endpoint::is_static) || !std::ranges::all_of(outputs_, &Endpoint::is_static);
  properties_ = compile_properties(options, ir.work, dynamic, ir.notes.arithmetic);
  try {
    compiled_ = compile_for(options.device, *model, properties_);
  } catch (const Error& error) {
    // The CPU plugin fuses elementwise chains into snippets, and gives up when one needs more registers than there are.
    if (std::string_view(error.what()).find("snippet") == std::string_view::npos) throw;
    properties_["SNIPPETS_MODE"] = "DISABLE";
    compiled_ = compile_for(options.device, *model, properties_);
  }
  finish("Compiled", start);
}

Model::Model(Bytes file, size_t offset, std::string device, Properties properties, std::vector<Endpoint> inputs,
             std::vector<Endpoint> outputs)
    : weights_(std::move(file)),
      device_(std::move(device)),
      properties_(std::move(properties)),
      inputs_(std::move(inputs)),
      outputs_(std::move(outputs)),
      needs_(needs_of(device_)) {
  const auto start = std::chrono::steady_clock::now();
  const Activity activity(Activity::Needs::threads);
  const std::string_view exported = write::text_of(weights_).substr(offset);
  compiled_ =
      create<ov::CompiledModel>("import the model for " + device_, api().core_import_model,
                                core_with(device_, properties_), exported.data(), exported.size(), device_.c_str());
  finish("Imported", start);
}

void Model::finish(std::string_view how, std::chrono::steady_clock::time_point start) {
  wait_for_activity_at_exit();
  profiled_ = properties_.contains("PERF_COUNT") && properties_.at("PERF_COUNT") == "YES";
  const auto elapsed = std::chrono::duration_cast<std::chrono::milliseconds>(std::chrono::steady_clock::now() - start);
  std::string message = text(how, " a network for ", device_, " in ", elapsed.count(), " ms.");
  // Asking AUTO would wait for the device that it is still compiling for.
  if (char* streams = nullptr;
      !device_.starts_with("AUTO") &&
      api().compiled_model_get_property(compiled_.get(), "OPTIMAL_NUMBER_OF_INFER_REQUESTS", &streams) == 0)
    message += text(" Calls that can run at once: ", take_string(streams), ".");
  log::info(std::move(message));
}

std::vector<Counter> Model::counters() const { return Lease(*this)->counters(); }

void Model::export_to(const std::filesystem::path& path) const {
  const Activity activity(Activity::Needs::threads);
  check(api().compiled_model_export_model(compiled_.get(), path.string().c_str()), "export the model for " + device_);
}

void Model::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  check_count(inputs_.size(), inputs.size());
  check_count(outputs_.size(), outputs.size());
  Lease request(*this);
  request->bind_outputs(outputs);
  openmp_.rest_during([&] { request->infer(inputs); });
  for (size_t i = 0; i < outputs.size(); ++i) request->finish_output(i, outputs[i], !outputs_[i].is_static());
}

std::vector<Result> Model::run(std::span<const Tensor> inputs) const {
  std::vector<Result> results;
  run_and_read(inputs, [&](std::span<const Tensor> outputs) {
    for (const Tensor& output : outputs) copy_values(output, results.emplace_back(output).tensor);
  });
  return results;
}

void Model::run_and_read(std::span<const Tensor> inputs,
                         const std::function<void(std::span<const Tensor>)>& read) const {
  check_count(inputs_.size(), inputs.size());
  Lease request(*this);
  openmp_.rest_during([&] { request->infer(inputs); });
  std::vector<Tensor> outputs;
  outputs.reserve(outputs_.size());
  for (size_t i = 0; i < outputs_.size(); ++i) outputs.push_back(request->lend_output(i, outputs_[i].dtype));
  read(outputs);
}

}  // namespace ovb::runtime

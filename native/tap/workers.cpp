#include "tap/workers.h"

#include <chrono>

// No package of libtorch has gloo's headers. ProcessGroupGloo.hpp needs only these names from them.
namespace gloo {
class Context {
 public:
  void setTimeout(std::chrono::milliseconds timeout);  // NOLINT(readability-identifier-naming)
};
namespace transport {
class Device;
class UnboundBuffer;
}  // namespace transport
namespace rendezvous {
class Store {  // NOLINT(cppcoreguidelines-special-member-functions): it is never made.
 public:
  virtual ~Store();
  virtual void set(const std::string& key, const std::vector<char>& value) = 0;
  virtual std::vector<char> get(const std::string& key) = 0;
  virtual void wait(const std::vector<std::string>& keys) = 0;
  virtual void wait(const std::vector<std::string>& keys, const std::chrono::milliseconds& timeout) = 0;
};
}  // namespace rendezvous
}  // namespace gloo

#define USE_C10D_GLOO
#include <c10/util/hash.h>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

namespace ovb::tap {
namespace {

using c10d::ProcessGroupGloo;

std::shared_ptr<gloo::transport::Device> network_device(const Json& settings) {
  if (!settings.at("interface").is_null()) return ProcessGroupGloo::createDeviceForInterface(settings.at("interface"));
  return settings.at("local") ? ProcessGroupGloo::createDeviceForHostname(settings.at("address"))
                              : ProcessGroupGloo::createDefaultDevice();
}

c10::intrusive_ptr<c10d::Backend> join_group(const Json& settings) {
  const std::chrono::milliseconds timeout(settings.at("milliseconds").get<int64_t>());
  const int size = settings.at("size");
  const Json& listener = settings.at("listener");
  const c10d::TCPStoreOptions meeting{
      .port = settings.at("port"),
      .isServer = !listener.is_null(),
      .numWorkers = size,
      .timeout = timeout,
      .masterListenFd = listener.is_null() ? std::nullopt : std::optional<int>(listener)};
  const auto store = c10::make_intrusive<c10d::TCPStore>(settings.at("address").get<std::string>(), meeting);
  const auto options = ProcessGroupGloo::Options::create(timeout);
  options->devices.push_back(network_device(settings));
  return c10::make_intrusive<ProcessGroupGloo>(
      c10::make_intrusive<c10d::PrefixStore>(settings.at("name").get<std::string>(), store), settings.at("rank"), size,
      options);
}

}  // namespace

Workers::Workers(const Json& settings) : rank_(settings.at("rank")) {
  try {
    group_ = join_group(settings);
  } catch (const std::exception& error) {
    throw CoreError(OVB_CODE_ENVIRONMENT,
                    c10::str("Worker ", rank_, " expected ", settings.at("size").dump(), " workers to meet at ",
                             settings.at("address").get<std::string>(), ':', settings.at("port").dump(),
                             ", but they did not. Start them all with the same WORLD_SIZE, MASTER_ADDR and MASTER_PORT."
                             "\n  libtorch: ",
                             message(error)));
  }
}

Workers::~Workers() = default;

void Workers::broadcast(Tensors tensors) { exchange(Exchange::broadcast, tensors); }
void Workers::barrier() { exchange(Exchange::barrier, {}); }

void Workers::average(Tensors tensors) {
  for (const at::Tensor& tensor : tensors) {
    if (tensor.is_floating_point() || tensor.is_complex()) continue;
    throw CoreError(OVB_CODE_INVALID_ARGUMENT,
                    c10::str("Expected floating-point tensors to average, but found ", tensor.scalar_type(), '.'));
  }
  exchange(Exchange::average, tensors);
}

void Workers::average_gradients(Tensors weights) {
  std::vector<at::Tensor> gradients;
  std::vector<float> present;
  for (const at::Tensor& weight : weights) {
    const at::Tensor& gradient = weight.grad();
    // A frozen weight takes no room.
    gradients.push_back(gradient.defined()       ? gradient.to_dense()
                        : weight.requires_grad() ? at::zeros_like(weight)
                                                 : at::empty({0}));
    present.push_back(gradient.defined() ? 1 : 0);
  }
  gradients.push_back(at::from_blob(present.data(), {std::ssize(present)}, at::kFloat));
  average(gradients);
  for (size_t i = 0; i < weights.size(); ++i)
    if (present[i] > 0) weights[i].mutable_grad() = gradients[i];
}

void Workers::exchange(Exchange kind, Tensors tensors) {
  if (!std::ranges::all_of(tensors, is_describable))
    throw CoreError(OVB_CODE_INVALID_ARGUMENT, "Expected dense CPU tensors to exchange, but found another kind.");
  const std::scoped_lock lock(mutex_);
  if (!group_) throw CoreError(OVB_CODE_ENVIRONMENT, "Expected working connections, but an earlier exchange failed.");
  const c10::AutoGradMode no_grad(false);
  try {
    agree_on(kind, tensors);
    std::map<at::ScalarType, std::vector<at::Tensor>> by_dtype;
    for (const at::Tensor& tensor : tensors) by_dtype[tensor.scalar_type()].push_back(tensor);
    for (const auto& [dtype, alike] : by_dtype) exchange_alike(kind, alike);
  } catch (const CoreError&) {
    throw;
  } catch (const std::exception& error) {
    group_.reset();
    throw CoreError(
        OVB_CODE_ENVIRONMENT,
        c10::str("Worker ", rank_, " expected the other workers to answer, but one has ended or timed out. ",
                 "Restart them all from a checkpoint.\n  gloo: ", message(error)));
  }
}

// gloo ends the process if a message is longer than its receiver expects.
void Workers::agree_on(Exchange kind, Tensors tensors) {
  auto hash = static_cast<size_t>(kind);
  for (const at::Tensor& tensor : tensors)
    hash = c10::hash_combine(hash, c10::get_hash(tensor.sizes().vec(), static_cast<int>(tensor.scalar_type())));
  const auto own = static_cast<int64_t>(hash >> 1);
  std::array extremes{own, -own};
  std::vector buffers{at::from_blob(extremes.data(), {2}, at::kLong).clone()};
  group_->allreduce(buffers, {.reduceOp = c10d::ReduceOp::MAX})->wait();
  std::copy_n(buffers.front().const_data_ptr<int64_t>(), 2, extremes.begin());
  if (extremes[0] == -extremes[1]) return;
  throw CoreError(OVB_CODE_INVALID_ARGUMENT,
                  "Expected every worker to make the same call on tensors of the same sizes, but found that they "
                  "differ. Give them the same model and the same number of batches.");
}

void Workers::exchange_alike(Exchange kind, Tensors tensors) {
  std::vector<at::Tensor> parts;
  for (const at::Tensor& tensor : tensors) parts.push_back(tensor.reshape(-1));
  std::vector buffers{at::cat(parts)};
  if (kind == Exchange::broadcast) {
    group_->broadcast(buffers)->wait();
  } else {
    buffers.front().div_(group_->getSize());
    group_->allreduce(buffers)->wait();
  }
  int64_t start = 0;
  for (const at::Tensor& tensor : tensors) {
    tensor.copy_(buffers.front().narrow(0, start, tensor.numel()).view(tensor.sizes()));
    start += tensor.numel();
  }
}

}  // namespace ovb::tap

#include "tap/script.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/api/module.h>

#include <bit>

#include "tap/dispatch.h"
#include "tap/recorder.h"
#include "tap/script_graph.h"

namespace ovb::tap {
namespace {

// Stands in for a method. Its own executor fuses ops once it is warm, and fused kernels pass the dispatcher by.
class FollowedMethod : public torch::jit::GraphFunction {
 public:
  FollowedMethod(const c10::QualifiedName& name, torch::jit::GraphFunction& original)
      : GraphFunction(name, original.graph(), nullptr),
        original_(&original),
        plain_(name, traceable_graph(*original.graph()), nullptr, torch::jit::ExecutorExecutionMode::SIMPLE) {
    setSchema(original.getSchema());
    for (torch::jit::Node* node : all_nodes(plain_.graph()->block())) {
      if (is_unseen(node)) unseen_op_ = node->kind().toQualString();
      if (node->kind() != torch::jit::prim::Constant) continue;
      if (const auto constant = torch::jit::toIValue(node->output())) constants_.push_back(*constant);
    }
  }

  const std::vector<c10::IValue>& constants() const { return constants_; }

  void run(torch::jit::Stack& stack) override {
    Recorder* recorder = routed_recorder();
    if (recorder != nullptr && !unseen_op_.empty()) {
      recorder->give_up(unseen_op_, "the TorchScript code has " + unseen_op_ + ", whose work a trace cannot see",
                        "make the file with torch.jit.trace");
    }
    (recorder != nullptr && unseen_op_.empty() ? plain_ : *original_).run(stack);
  }

 private:
  torch::jit::GraphFunction* original_;  // The compilation unit owns both it and this.
  torch::jit::GraphFunction plain_;
  std::vector<c10::IValue> constants_;
  std::string unseen_op_;
};

std::vector<const FollowedMethod*> follow_methods(const torch::jit::Module& module) {
  static auto* mutex = new std::mutex;
  const std::scoped_lock lock(*mutex);
  const c10::ClassTypePtr type = module.type();
  std::vector<const FollowedMethod*> followed;
  for (torch::jit::Function* const& method : type->methods()) {
    if (!method->isGraphFunction()) continue;
    if (dynamic_cast<FollowedMethod*>(method) == nullptr) {
      const c10::QualifiedName name(c10::QualifiedName(*type->name(), "ovbridge"), method->name());
      const auto stand_in = std::make_shared<FollowedMethod>(name, torch::jit::toGraphFunction(*method));
      // The unit takes only functions of its own making, so it owns this one through the graph of such a function.
      type->compilation_unit()->create_function(name, {stand_in, stand_in->graph().get()});
      // In place, since other threads may be looking methods up.
      const_cast<torch::jit::Function*&>(method) = stand_in.get();
    }
    followed.push_back(dynamic_cast<const FollowedMethod*>(method));
  }
  return followed;
}

// Visits all that is no container, and the length of each that is, until `visit` returns false.
template <typename Visit>
bool each_leaf(const c10::IValue& value, const Visit& visit) {
  const auto each_of = [&](c10::ArrayRef<c10::IValue> items) {
    return visit(c10::IValue(std::ssize(items))) &&
           std::ranges::all_of(items, [&](const c10::IValue& item) { return each_leaf(item, visit); });
  };
  if (value.isObject()) return each_of(value.toObjectRef().slots());
  if (value.isList()) return each_of(value.toListRef());
  if (value.isTuple()) return each_of(value.toTupleRef().elements());
  if (!value.isGenericDict()) return visit(value);
  std::vector<c10::IValue> entries;
  for (const auto& entry : value.toGenericDict()) entries.insert(entries.end(), {entry.key(), entry.value()});
  return each_of(entries);
}

// Loading makes storages that cannot be resized, as borrowed memory is, and so could not be watched.
void adopt(const c10::Storage& storage) {
  c10::Allocator* allocator = c10::GetAllocator(at::kCPU);
  if (storage.resizable() || storage.data_ptr().get_deleter() != allocator->raw_deleter()) return;
  storage.unsafeGetStorageImpl()->set_allocator(allocator);
  storage.unsafeGetStorageImpl()->set_resizable(true);
}

}  // namespace

Script::Script(const torch::jit::Module& module, const std::string& path, const OnTensor& on_tensor)
    : root_(module._ivalue()) {
  const Unobserved unobserved;
  const auto report = [&](const c10::IValue& value, const Place& owner) {
    each_leaf(value, [&](const c10::IValue& leaf) {
      if (!leaf.isTensor() || !is_describable(leaf.toTensor())) return true;
      adopt(leaf.toTensor().storage());
      on_tensor(leaf.toTensor(), owner);
      return true;
    });
  };
  for (const auto& [name, child] : module.named_modules()) {
    const Place owner{path + (path.empty() || name.empty() ? "" : ".") + name, child.type()->name()->name()};
    for (const c10::IValue& attribute : child._ivalue()->slots())
      if (!attribute.isModule()) report(attribute, owner);
  }
  for (const FollowedMethod* method : follow_methods(module))
    for (const c10::IValue& constant : method->constants()) report(constant, {});
  each_leaf(root_, [&](const c10::IValue& leaf) {
    leaves_.push_back(leaf);
    return true;
  });
}

bool Script::holds() const {
  size_t next = 0;
  return each_leaf(root_, [&](const c10::IValue& leaf) {
    if (next == leaves_.size()) return false;
    const c10::IValue& old = leaves_[next++];
    if (old.isDouble() && leaf.isDouble())
      return std::bit_cast<uint64_t>(old.toDouble()) == std::bit_cast<uint64_t>(leaf.toDouble());
    return old.isSameIdentity(leaf) || (!old.isTensor() && old == leaf);
  });
}

}  // namespace ovb::tap

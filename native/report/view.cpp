#include "report/view.h"

#include <algorithm>
#include <cctype>
#include <iomanip>
#include <unordered_map>

#include "write/ir.h"

namespace ovb::report {
namespace {

constexpr size_t kMaxDepth = 64;  // The rest of a deeper path is one name.

class Tree {
 public:
  explicit Tree(std::vector<Module>& modules) : modules_(&modules) { modules.emplace_back(); }

  void add(const plan::Placed& placed) {
    const Place place = op(placed.module, placed.op);
    name_class(place.module, placed.module_class);
    (placed.on_openvino ? at(place).on_openvino : at(place).in_framework) += placed.count;
    if (placed.on_openvino) layers_.emplace(write::spellable(plan::layer_name(placed.module, placed.op)), place);
  }

  void add(const Fallback& fallback) {
    const size_t index = module(fallback.module);
    name_class(index, fallback.module_class);
    (*modules_)[index].fell_back.push_back(&fallback);
  }

  void add(const runtime::Counter& counter, int64_t runs) {
    Op& timed = at(origin(counter));
    timed.seconds += counter.seconds * static_cast<double>(runs);
    timed.kernels.insert(counter.type + " " + counter.kernel);
  }

 private:
  struct Place {
    size_t module = 0;
    size_t op = 0;
  };

  Op& at(Place place) { return (*modules_)[place.module].ops[place.op]; }

  void name_class(size_t index, const std::string& name) {
    if (!name.empty()) (*modules_)[index].class_name = name;
  }

  size_t module(const std::string& path) {
    size_t parent = 0;
    for (size_t start = 0, depth = 1; start < path.size(); ++depth) {
      const size_t end = depth < kMaxDepth ? std::min(path.find('.', start), path.size()) : path.size();
      const auto [entry, is_new] = paths_.try_emplace(path.substr(0, end), modules_->size());
      if (is_new) {
        (*modules_)[parent].children.push_back(entry->second);
        modules_->push_back({entry->first, path.substr(start, end - start), "", depth});
      }
      parent = entry->second;
      start = end + 1;
    }
    return parent;
  }

  Place op(const std::string& path, const std::string& name) {
    const size_t index = module(path);
    std::vector<Op>& ops = (*modules_)[index].ops;
    const auto position = static_cast<size_t>(std::ranges::find(ops, name, &Op::name) - ops.begin());
    if (position == ops.size()) ops.push_back({{}, name, {}});
    return {index, position};
  }

  // The op whose layer has the longest name that the kernel's starts with. Else OpenVINO has added the kernel itself.
  Place origin(const runtime::Counter& counter) {
    const std::string& name = counter.name;
    for (size_t end = name.size(); end > 0; --end) {
      if (std::isalnum(static_cast<unsigned char>(name[end])) != 0) continue;
      if (const auto found = layers_.find(name.substr(0, end)); found != layers_.end()) return found->second;
    }
    return op("", "openvino::" + counter.type);
  }

  std::vector<Module>* modules_;
  std::unordered_map<std::string, size_t> paths_;
  std::unordered_map<std::string, Place> layers_;
};

}  // namespace

Tally& Tally::operator+=(const Tally& other) {
  on_openvino += other.on_openvino;
  in_framework += other.in_framework;
  seconds += other.seconds;
  return *this;
}

View::View(const plan::Report::Totals& totals) : totals(&totals) {
  Tree tree(modules);
  for (const plan::Placed& placed : totals.ops) tree.add(placed);
  for (const Fallback& fallback : totals.fell_back) tree.add(fallback);
  for (const auto& [counters, runs] : totals.timings) {
    for (const runtime::Counter& counter : *counters) tree.add(counter, runs);
  }

  std::map<std::string, Op> by_name;
  for (auto module = modules.rbegin(); module != modules.rend(); ++module) {  // Children are made after parents.
    module->has_fallbacks = !module->fell_back.empty();
    for (const size_t child : module->children) {
      module->total += modules[child].total;
      module->has_fallbacks |= modules[child].has_fallbacks;
    }
    for (const Op& op : module->ops) {
      module->total += op;
      Op& all = by_name.try_emplace(op.name, Op{{}, op.name, {}}).first->second;
      all += op;
      all.kernels.insert(op.kernels.begin(), op.kernels.end());
    }
  }
  for (auto& [name, op] : by_name) ops.push_back(std::move(op));
  std::ranges::stable_sort(ops, std::greater(), &Op::seconds);
}

std::vector<const Module*> View::outline(size_t max_depth) const {
  std::vector<const Module*> listed;
  for (std::vector<size_t> waiting = {0}; !waiting.empty();) {
    const Module& module = *listed.emplace_back(&modules[waiting.back()]);
    waiting.pop_back();
    if (module.depth < max_depth) waiting.insert(waiting.end(), module.children.rbegin(), module.children.rend());
  }
  return listed;
}

double View::share(double seconds) const { return seconds > 0 ? 100 * seconds / root().total.seconds : 0; }

std::string title_of(const Module& module) { return module.depth == 0 ? "the model" : module.name; }

std::string milliseconds(double seconds) { return text(std::fixed, std::setprecision(2), seconds * 1e3); }

std::string percent(double share) { return text(std::fixed, std::setprecision(1), share, "%"); }

}  // namespace ovb::report

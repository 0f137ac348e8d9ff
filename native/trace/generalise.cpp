#include "trace/generalise.h"

#include <algorithm>
#include <functional>

#include "trace/compare.h"
#include "trace/signature.h"
#include "trace/size_fitting.h"

namespace ovb::trace {
namespace {

constexpr size_t kLeastSamples = 3;

struct Pinned {
  Fallback place;
};

[[noreturn]] void pin(Fallback place, std::string cause) {
  place.cause = std::move(cause);
  place.remedy = "make that code independent of the sizes that vary, or keep them fixed";
  throw Pinned{std::move(place)};
}

bool alike(const Argument& a, const Argument& b) {
  if (a.value.index() != b.value.index()) return false;
  if (const auto* list = a.get<Argument::List>()) return std::ranges::equal(*list, *b.get<Argument::List>(), alike);
  return a.get<Size>() != nullptr || a == b;
}

// The first place where two traces differ in more than their integers.
std::optional<Fallback> find_unlike(const Trace& a, const Trace& b) {
  const auto alike_values = [&](ValueId x, ValueId y) {
    return x == y && a.graph[x].dtype == b.graph[y].dtype && a.graph[x].shape.size() == b.graph[y].shape.size();
  };
  const auto alike_nodes = [&](const Node& x, const Node& y) {
    return x.op == y.op && x.overload == y.overload && std::ranges::equal(x.results, y.results, alike_values) &&
           std::ranges::equal(x.arguments, y.arguments, alike, &NamedArgument::argument, &NamedArgument::argument);
  };
  const auto unlike = std::ranges::mismatch(a.graph.nodes, b.graph.nodes, alike_nodes);
  if (unlike.in1 != a.graph.nodes.end()) return a.graph.fallback(*unlike.in1, "", "");
  const bool rest = unlike.in2 == b.graph.nodes.end() && a.graph.values.size() == b.graph.values.size() &&
                    std::ranges::equal(a.inputs(), b.inputs(), alike_values, &External::value, &External::value) &&
                    std::ranges::equal(a.epilogue, b.epilogue, alike_nodes);
  return rest ? std::nullopt : std::optional<Fallback>(Fallback{});
}

// Rewrites a copy of the first sample, so that it describes them all.
class Generaliser {
 public:
  Generaliser(const Traces& samples, const std::vector<VaryingSize>& varying, const Trace& real)
      : samples_(&samples), general_(*samples[0]), fitter_(declare_symbols(varying, real)) {
    for (const External& input : general_.inputs()) {
      for (const Size& size : general_.graph[input.value].shape) fitter_.learn(size);
    }
  }

  Trace run() {
    for (size_t i = 0; i < general_.graph.nodes.size(); ++i) {
      fit_node(general_.graph.nodes[i], [i](const Trace& sample) -> const Node& { return sample.graph.nodes[i]; });
    }
    for (size_t i = 0; i < general_.epilogue.size(); ++i) {
      fit_node(general_.epilogue[i], [i](const Trace& sample) -> const Node& { return sample.epilogue[i]; });
    }
    const Signature signature(general_);
    for (const auto& sample : *samples_) {
      if (const auto found = compare(general_, signature.symbols(input_tensors(*sample)), *sample)) {
        pin(found->place, "it takes another course at other sizes");
      }
    }
    return std::move(general_);
  }

 private:
  template <class Get>
  Ints series(const Get& get) const {
    Ints out;
    for (const auto& sample : *samples_) out.push_back(get(*sample));
    return out;
  }

  // Sizes that were equal in every sample share a symbol. A symbol's traced value is the first sample's.
  std::vector<Ints> declare_symbols(const std::vector<VaryingSize>& varying, const Trace& real) {
    std::map<Ints, Size> symbols;
    std::vector<Ints> values(samples_->size());
    for (const VaryingSize& size : varying) {
      Ints seen = series([&](const Trace& sample) { return sample.externals[size.input].tensor.sizes[size.dim]; });
      if (std::ranges::count(seen, seen[0]) == std::ssize(seen)) continue;
      const auto [symbol, is_new] =
          symbols.try_emplace(seen, Size::symbol(std::ssize(symbols), seen[0], size.low, size.high));
      for (size_t i = 0; is_new && i < seen.size(); ++i) values[i].push_back(seen[i]);
      const ValueId input = general_.externals[size.input].value;
      general_.graph.values[static_cast<size_t>(input)].shape[size.dim] = symbol->second;
    }
    for (size_t i = 0; i < real.input_count; ++i) {
      Range& range = general_.graph.values[static_cast<size_t>(general_.externals[i].value)].range;
      range = range.join(real.graph[real.externals[i].value].range);
    }
    return values;
  }

  Size fit(const Node& node, const Ints& values) const {
    const std::optional<Size> size = fitter_.fit(values);
    if (!size) pin(general_.graph.fallback(node, "", ""), "one of its integers follows the sizes by no simple rule");
    return *size;
  }

  void fit_argument(const Node& node, Argument& argument,
                    const std::function<const Argument&(const Trace&)>& in) const {
    if (argument.get<Size>() != nullptr) {
      argument.value = fit(node, series([&](const Trace& sample) { return in(sample).get<Size>()->hint(); }));
    } else if (auto* list = std::get_if<Argument::List>(&argument.value)) {
      for (size_t i = 0; i < list->size(); ++i) {
        fit_argument(node, (*list)[i],
                     [&](const Trace& sample) -> const Argument& { return (*in(sample).get<Argument::List>())[i]; });
      }
    }
  }

  void fit_node(Node& node, const std::function<const Node&(const Trace&)>& in) {
    for (size_t i = 0; i < node.arguments.size(); ++i) {
      fit_argument(node, node.arguments[i].argument,
                   [&](const Trace& sample) -> const Argument& { return in(sample).arguments[i].argument; });
    }

    for (const ValueId id : node.results) {
      Shape& shape = general_.graph.values[static_cast<size_t>(id)].shape;
      for (size_t dim = 0; dim < shape.size(); ++dim) {
        const Ints values = series([&](const Trace& sample) { return sample.graph[id].shape[dim].hint(); });
        const std::optional<Size> rounded = rounded_size(general_.graph, node, dim);
        shape[dim] = rounded && fitter_.explains(*rounded, values) ? *rounded : fit(node, values);
        fitter_.learn(shape[dim]);
      }
      fitter_.learn(element_count(shape));
    }
  }

  const Traces* samples_;
  Trace general_;
  SizeFitter fitter_;
};

std::shared_ptr<const Trace> find_general(const Trace& real, const Traces& samples,
                                          const std::vector<VaryingSize>& varying, bool symbolic_host) {
  if (samples.empty()) pin({}, "the host could not run the model at other sizes");
  for (const auto& sample : samples) {
    if (sample->abandoned) throw Pinned{*sample->abandoned};
    if (const auto unlike = find_unlike(*samples[0], *sample)) pin(*unlike, "it runs other ops at other sizes");
  }
  auto general = symbolic_host ? samples[0] : std::make_shared<Trace>(Generaliser(samples, varying, real).run());
  // The host replays a plan with the tensors that the real call captured, unless it made the general trace itself.
  const bool same_externals = symbolic_host ? captures_within(*general, real) : !compare_captured(*general, real);
  if (!same_externals) pin({}, "it uses other tensors at other sizes");
  if (!symbolic_host && general->structure != real.structure) pin({}, "its result holds a size that varies");
  if (general->outputs.size() != real.outputs.size() || !Signature(*general).accepts(input_tensors(real))) {
    pin({}, "the traces at other sizes do not cover this call");
  }
  return general;
}

}  // namespace

Traces comparable(const Traces& traces) {
  Traces found;
  std::set<std::string> shapes;
  for (const auto& trace : traces) {
    if (Signature(*trace).symbol_count() > 0 || find_unlike(*traces[0], *trace)) continue;
    std::string key;
    for (const Tensor& input : input_tensors(*trace)) key += describe(input);
    if (shapes.insert(key).second) found.push_back(trace);
  }
  return found.size() >= kLeastSamples ? found : Traces();
}

std::shared_ptr<const Trace> general_trace(const Trace& real, const Traces& samples,
                                           const std::vector<VaryingSize>& varying, bool symbolic_host) {
  try {
    return find_general(real, samples, varying, symbolic_host);
  } catch (const Pinned& pinned) {
    auto failed = std::make_shared<Trace>();
    failed->abandoned = pinned.place;
    failed->abandoned->cause = "one plan cannot serve sizes that vary: " + pinned.place.cause;
    return failed;
  }
}

}  // namespace ovb::trace

// The recorder's handling of ops. recorder_ending.cpp has the outputs and the write-backs.
#include "trace/recorder.h"

#include <algorithm>

#include "trace/view_steps.h"

namespace ovb::trace {
namespace {

constexpr size_t kMaxOpenCalls = 64;  // A node holds its decomposition, and is copied and lowered by recursion.

const std::set<std::string_view> kInPlaceViews{"aten::as_strided_", "aten::detach_",    "aten::squeeze_",
                                               "aten::t_",          "aten::transpose_", "aten::unsqueeze_"};
const std::set<std::string_view> kResizes{"aten::resize_", "aten::resize_as_", "aten::_resize_output_"};
// Their answers follow from sizes, strides and dtypes, which every plan guards.
const std::set<std::string_view> kQueries{"aten::_fused_sdp_choice",
                                          "aten::_has_compatible_shallow_copy_type",
                                          "aten::dim",
                                          "aten::is_contiguous",
                                          "aten::is_pinned",
                                          "aten::is_same_size",
                                          "aten::numel",
                                          "aten::size",
                                          "aten::stride",
                                          "aten::sym_is_contiguous",
                                          "aten::sym_numel",
                                          "aten::sym_size",
                                          "aten::sym_stride"};

bool only_raises(const std::string& op) {
  return op.starts_with("aten::_assert") || op == "aten::_linalg_check_errors";
}

// The schema of native_batch_norm does not admit that training updates the statistics.
void declare_hidden_writes(Node& node) {
  const Argument* training = node.find("training");
  if (node.op != "aten::native_batch_norm" || training == nullptr || *training != Argument{true}) return;
  for (NamedArgument& named : node.arguments) named.written |= named.name.starts_with("running_");
}

Fallback place_of(const Node& node) { return {node.source_op, node.module, node.module_class}; }

}  // namespace

Recorder::Recorder(const std::vector<Input>& inputs, std::span<const Tensor> tensors, bool persistent)
    : memory_(trace_.graph,
              [this](Node node, const Tensor& like, const Shape& shape) { return emit(std::move(node), like, shape); }),
      persistent_(persistent) {
  if (inputs.size() != tensors.size()) {
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                text("Expected ", inputs.size(), " inputs, but found ", tensors.size(), "."));
  }
  trace_.input_count = inputs.size();
  for (size_t i = 0; i < inputs.size(); ++i) {
    add_external(tensors[i], inputs[i].shape.value_or(shape_of(tensors[i])), false);
    trace_.externals[i].name = inputs[i].name;
    trace_.externals[i].position = inputs[i].position;
  }
}

void Recorder::abandon(Fallback reason) {
  if (reason.remedy.empty()) reason.remedy = "move that code out of the compiled module";
  if (!trace_.abandoned) trace_.abandoned = std::move(reason);
}

void Recorder::attempt(const Fallback& place, const std::function<void()>& body) {
  place_ = place;
  try {
    body();
  } catch (const Declined& declined) {
    if (depth_ > 0) {
      frames_[depth_ - 1].broken = true;
    } else {
      abandon({place.op, place.module, place.module_class, "", declined.what(), declined.remedy()});
    }
  }
}

ValueId Recorder::add_value(const Tensor& like, Shape shape) {
  if (std::ssize(shape) != like.rank) {
    throw Error(OVB_CODE_INVALID_ARGUMENT, text("Expected ", like.rank, " sizes, but found ", shape.size(), "."));
  }
  trace_.graph.values.push_back({dtype(like), std::move(shape), memory_order(like), {}});
  return static_cast<ValueId>(trace_.graph.values.size() - 1);
}

void Recorder::append(Node node) {
  if (trace_.graph.nodes.size() >= kMaxNodes) {
    throw Declined(text("the call runs more than ", kMaxNodes, " ops"), "compile the body of its loop instead");
  }
  (depth_ == 0 ? trace_.graph.nodes : frames_[depth_ - 1].node.decomposition).push_back(std::move(node));
}

ValueId Recorder::emit(Node node, const Tensor& like, const Shape& shape) {
  const ValueId value = add_value(like, shape);
  node.results = {value};
  node.module = place_.module;
  node.module_class = place_.module_class;
  append(std::move(node));
  return value;
}

Recorder::Alias& Recorder::add_external(const Tensor& tensor, const Shape& shape, bool literal) {
  ValueId value = add_value(tensor, shape);
  const bool is_input = trace_.externals.size() < trace_.input_count;
  // Weights are scanned when they are folded. An input may be overwritten before then.
  if ((is_input || literal) && tensor.data != nullptr) trace_.graph.values.back().range = range_of(tensor);
  auto external = static_cast<int64_t>(trace_.externals.size());
  trace_.externals.push_back({value, tensor});
  external_roots_.push_back(nullptr);
  if (literal) {
    trace_.externals.back().literal = copy_of(tensor);
    // Each call makes its own, which it may write to or return.
    value = emit(make_node("aten::clone", "", {{"self", {TensorRef{value}}}, {"memory_format", {}}}), tensor, shape);
    memory_.forget(tensor);
    return memory_.add_root(tensor, value, -1);
  }
  return *(external_roots_.back() = &memory_.add_root(tensor, value, external));
}

Recorder::Alias& Recorder::resolve(const Tensor& tensor, size_t position, bool literal) {
  if (Alias* known = memory_.find(tensor, trace_.input_count)) return *known;
  needs_.captured.push_back(static_cast<int64_t>(position));
  return add_external(tensor, shape_of(tensor), literal);
}

void Recorder::announce_write(const Alias& alias) {
  for (const Alias* root : alias.storage->roots) {
    if (root->external >= 0 && announced_.insert(root->external).second) needs_.written.push_back(root->external);
  }
}

void Recorder::resolve_arguments(Frame& frame, std::span<const Tensor> tensors, const Ints& literals) {
  for (NamedArgument& named : frame.node.arguments) {
    each_tensor(named.argument, [&](TensorRef& ref) {
      const auto position = static_cast<size_t>(ref.id);
      if (position >= tensors.size()) throw Error(OVB_CODE_INVALID_ARGUMENT, "An argument names a missing tensor.");
      Alias& alias = resolve(tensors[position], position, std::ranges::count(literals, ref.id) != 0);
      frame.read.push_back(&alias);
      if (named.written) frame.written.push_back(&alias);
      ref.id = memory_.read(alias);
    });
  }
  for (Alias* alias : frame.written) refuse_write_to_call(*alias);
  for (const Alias* alias : frame.written) announce_write(*alias);
}

void Recorder::add_check(ValueId value, Bytes expected, const Fallback& place) {
  if (depth_ > 0) throw Declined("a decomposition reads a value");
  trace_.checks.push_back({value, std::move(expected), trace_.graph.nodes.size(), place});
}

bool Recorder::record_host_read(const Frame& frame, std::span<const Tensor> tensors) {
  const Node& node = frame.node;
  const bool compares = node.op == "aten::equal";
  if (!compares && node.op != "aten::_local_scalar_dense" && node.op != "aten::is_nonzero") return false;
  const auto unknown = [](const Tensor& tensor) { return tensor.data == nullptr && element_count(tensor) > 0; };
  if (tensors.empty() || std::ranges::any_of(tensors, unknown)) throw Declined("it reads a value that is not known");
  const std::vector<ValueId> inputs = node.inputs();
  if (node.op == "aten::_local_scalar_dense") {
    add_check(inputs.at(0), copy_of(tensors[0]), place_);
    return true;
  }

  Bytes answer(1);
  const Shape shape = trace_.graph[inputs.at(0)].shape;
  Node test = make_node("aten::ne", "Scalar", {{"self", {TensorRef{inputs[0]}}}, {"other", {Size(0)}}});
  if (compares) {
    const Shape other = trace_.graph[inputs.at(1)].shape;
    if (shape != other && is_static(shape) && is_static(other)) return true;
    if (shape != other) throw Declined("it compares tensors whose sizes vary apart");
    test = make_node("aten::eq", "Tensor", node.arguments);
    answer.as<bool>()[0] = equal_values(tensors.front(), tensors.back());
  } else {
    answer.as<bool>()[0] = range_of(tensors[0]) != Range{0, 0};
  }
  const ValueId each = emit(std::move(test), row_major(DType::boolean, sizes(tensors[0]), nullptr), shape);
  const ValueId all =
      emit(make_node("aten::all", "", {{"self", {TensorRef{each}}}}), row_major(DType::boolean, {}, nullptr), {});
  add_check(all, std::move(answer), place_);
  return true;
}

const Needs& Recorder::call(Node node, std::span<const Tensor> tensors, const Ints& literals) {
  if (frames_.size() >= kMaxOpenCalls)
    throw Error(OVB_CODE_INVALID_ARGUMENT, text("Expected decompositions nested at most ", kMaxOpenCalls, " deep."));
  needs_ = {};
  node.source = calls_++;
  node.source_op = node.op;
  depth_ = frames_.size();
  Frame& frame = frames_.emplace_back(Frame{.node = std::move(node), .done = true});
  if (!recording() || kQueries.contains(frame.node.op) || frame.node.op.starts_with("profiler::")) return needs_;

  attempt(place_of(frame.node), [&] {
    const bool reshapes_itself = kInPlaceViews.contains(frame.node.op);
    if (reshapes_itself) {
      frame.node.op = functional_name(frame.node.op);
      if (frame.node.op == "aten::transpose") frame.node.overload = "int";
      for (NamedArgument& named : frame.node.arguments) named.written = false;
    }
    declare_hidden_writes(frame.node);
    resolve_arguments(frame, tensors, literals);
    if (frame.node.op == "aten::set_") throw Declined("it points a tensor at other memory");
    if (frame.node.op == "aten::as_strided_copy" || frame.node.op == "aten::as_strided_scatter") {
      const Alias& self = *frame.read.at(0);
      if (self.parent != nullptr || self.tensor.offset != 0 || !is_row_major(self.tensor)) {
        throw Declined("it reaches memory outside the tensor that it was given", "pass a clone");
      }
      trace_.uses_offsets |= self.external >= 0;
    }
    if (reshapes_itself && frame.read.at(0)->external >= 0) {
      throw Declined("it changes the shape of a tensor that outlives the call", "use the op without the underscore");
    }
    frame.done = record_host_read(frame, tensors);
  });
  return needs_;
}

void Recorder::returned(const Return& details, std::span<const Tensor> tensors) {
  if (frames_.empty()) throw Error(OVB_CODE_INVALID_ARGUMENT, "Expected ovb_trace_call before ovb_trace_return.");
  const bool decomposed = details.decomposed && !frames_.back().done && recording();
  const auto own = tensors.first(details.decomposed ? tensors.size() / 2 : tensors.size());
  if (decomposed) {
    depth_ = frames_.size();
    attempt(place_of(frames_.back().node), [&] {
      for (const Tensor& tensor : tensors.subspan(own.size())) {
        Alias* alias = memory_.find(tensor, trace_.input_count);
        if (alias == nullptr) throw Declined("a decomposition returns a tensor that it did not make");
        frames_.back().node.decomposed_results.push_back(memory_.read(*alias));
      }
    });
  }
  Frame frame = std::move(frames_.back());
  frames_.pop_back();
  depth_ = frames_.size();
  if (!decomposed || frame.broken) {
    frame.node.decomposition.clear();
    frame.node.decomposed_results.clear();
  }
  attempt(place_of(frame.node), [&] {
    if (details.failed) throw Declined("it raised an error, which the code around it handled");
    if (frame.done || !recording()) return;
    if (details.seconds > 0) trace_.seconds[frame.node.source] = details.seconds;
    std::vector<Shape> shapes = details.shapes;
    shapes.resize(std::min(shapes.size(), own.size()));
    for (const Tensor& tensor : own.subspan(shapes.size())) shapes.push_back(shape_of(tensor));
    record_results(frame, own, shapes);
  });
}

void Recorder::record_window(const Node& node, const Tensor& tensor, Alias& base) {
  const Argument* offset = node.find("storage_offset");
  if (offset != nullptr && offset->get<Size>() != nullptr && base.root().external >= 0) trace_.uses_offsets = true;
  memory_.add_window(tensor, base);
}

void Recorder::record_results(Frame& frame, std::span<const Tensor> results, const std::vector<Shape>& shapes) {
  Node& node = frame.node;
  if (results.empty() && frame.written.empty() && !only_raises(node.op)) {
    throw Declined("it returns no tensor, so it has an effect or an answer that a replay would miss");
  }
  const auto sharing = [](const std::vector<Alias*>& aliases, const Tensor& tensor) {
    auto found = std::ranges::find_if(aliases, [&](Alias* alias) { return same_geometry(alias->tensor, tensor); });
    if (found == aliases.end())
      found = std::ranges::find(aliases, tensor.storage, [](Alias* a) { return a->tensor.storage; });
    return found == aliases.end() ? nullptr : *found;
  };
  const auto is_view = [&](const Tensor& tensor) { return sharing(frame.read, tensor) != nullptr; };
  node.view = frame.written.empty() && !results.empty() && node.op.starts_with("aten::") &&
              std::ranges::all_of(results, is_view);
  if (node.view) normalise_view(node, shapes[0]);

  for (size_t i = 0; i < results.size(); ++i) {
    node.results.push_back(add_value(results[i], shapes[i]));
    // If the host has to run this op, the next region needs to know what integers to expect.
    if (is_integer(dtype(results[i])) && !node.view && results[i].data != nullptr) {
      trace_.graph.values.back().range = range_of(results[i]);
    }
  }
  for (Alias* alias : frame.written) {
    const auto returned =
        std::ranges::find_if(results, [&](const Tensor& t) { return sharing(frame.written, t) == alias; });
    node.written_results.push_back(returned != results.end() ? returned - results.begin() : std::ssize(node.results));
    if (returned != results.end()) continue;
    node.results.push_back(add_value(alias->tensor, alias->shape));
    trace_.unreturned.insert(node.results.back());
  }
  if (kResizes.contains(node.op) && element_count(frame.read.at(0)->tensor) == 0) {
    node.op = "aten::zeros";
    node.overload.clear();
    node.arguments = {{"size", list_of(shapes.at(0))}, {"dtype", {Size(results[0].dtype)}}};
    node.written_results.clear();
  }
  Node summary = node;
  summary.decomposition.clear();
  append(std::move(node));

  std::vector<Node> steps = std::ranges::any_of(results, is_view) ? steps_of(summary, shapes) : std::vector<Node>();
  std::vector<bool> replaced(frame.written.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (Alias* target = sharing(frame.written, results[i])) {
      if (same_geometry(target->tensor, results[i])) continue;
      if (element_count(target->tensor) != 0 || target->root().external >= 0) throw Declined("it resizes a tensor");
      replaced[static_cast<size_t>(std::ranges::find(frame.written, target) - frame.written.begin())] = true;
      memory_.forget(results[i]);
      memory_.add_root(results[i], summary.results[i], -1);
    } else if (Alias* base = sharing(frame.read, results[i])) {
      if (steps.empty())
        record_window(summary, results[i], *base);
      else
        memory_.add_view(results[i], shapes[i], *base, std::move(steps[i]), summary.results[i]);
    } else {
      if (memory_.knows(results[i]) && std::ranges::count(results.first(i), results[i].storage, &Tensor::storage) == 0)
        throw Declined("it returns memory that is none of its arguments'");
      memory_.add_root(results[i], summary.results[i], -1);
    }
  }
  for (size_t i = 0; i < summary.written_results.size(); ++i) {
    if (!replaced[i])
      memory_.write(*frame.written[i], summary.results[static_cast<size_t>(summary.written_results[i])]);
  }
}

const Needs& Recorder::read(const Fallback& place, const Tensor& tensor) {
  needs_ = {};
  depth_ = frames_.size();
  if (recording()) attempt(place, [&] { add_check(memory_.read(resolve(tensor, 0, false)), copy_of(tensor), place); });
  return needs_;
}

}  // namespace ovb::trace

#include "trace/memory.h"

#include <algorithm>

#include "trace/view_steps.h"

namespace ovb::trace {
namespace {

constexpr int64_t kLongChain = 16;

// A 1-d tensor over `count` elements of the same storage.
Tensor flat(const Tensor& tensor, int64_t offset, int64_t count) {
  Tensor out = row_major(dtype(tensor), std::span(&count, 1), nullptr);
  out.storage = tensor.storage;
  out.offset = offset;
  return out;
}

bool overlap(const Tensor& a, const Tensor& b) {
  const auto start = [](const Tensor& t) { return t.offset * item_size(dtype(t)); };
  const auto end = [](const Tensor& t) { return (t.offset + extent(t)) * item_size(dtype(t)); };
  return std::max(start(a), start(b)) < std::min(end(a), end(b));
}

bool lies_within(const Tensor& part, const Tensor& whole) {
  const int64_t start = part.offset - whole.offset;
  return is_dense(whole) && start >= 0 && start + extent(part) <= element_count(whole);
}

void require_static(const Shape& shape) {
  if (!is_static(shape)) throw Declined("it addresses memory by strides, which fixes sizes that should vary");
}

}  // namespace

bool same_geometry(const Tensor& a, const Tensor& b) {
  if (a.storage != b.storage || a.dtype != b.dtype || a.offset != b.offset || a.rank != b.rank) return false;
  for (int64_t dim = 0; dim < a.rank; ++dim) {
    if (a.sizes[dim] != b.sizes[dim] || (a.sizes[dim] > 1 && a.strides[dim] != b.strides[dim])) return false;
  }
  return true;
}

Memory::Alias* Memory::find(const Tensor& tensor, size_t input_count) {
  const auto storage = storages_.find(tensor.storage);
  if (storage == storages_.end()) return nullptr;
  const auto known = by_id_.find(tensor.id);
  if (known != by_id_.end() && known->second->storage == storage->second &&
      same_geometry(known->second->tensor, tensor)) {
    return known->second;
  }
  Alias& first = *storage->second->roots.front();
  if (first.external < 0) return &add_window(tensor, first);
  // A stranger on an input's storage is not that input: the next call may bring another.
  for (Alias* root : storage->second->roots) {
    if (root->external >= static_cast<int64_t>(input_count) && same_geometry(root->tensor, tensor)) return root;
  }
  return nullptr;
}

Memory::Alias& Memory::add(Alias alias) {
  Alias& added = aliases_.emplace_back(std::move(alias));
  if (added.tensor.id != 0) by_id_[added.tensor.id] = &added;
  return added;
}

Memory::Alias& Memory::add_root(const Tensor& tensor, ValueId value, int64_t external) {
  Storage*& storage = storages_[tensor.storage];
  if (storage == nullptr) storage = &all_storages_.emplace_back();
  Alias& root = add(
      {.storage = storage, .tensor = tensor, .shape = (*graph_)[value].shape, .value = value, .external = external});
  // A replay reads an external before any write-back, so the writes so far have to be laid over it.
  if (storage->version > 0) {
    for (const Alias* other : storage->roots) {
      if (other->written) overlay(*other, root);
    }
  }
  storage->roots.push_back(&root);
  return root;
}

Memory::Alias& Memory::add_view(const Tensor& tensor, Shape shape, Alias& parent, Node step, ValueId value) {
  step.view = true;
  return add({.storage = parent.storage,
              .tensor = tensor,
              .shape = std::move(shape),
              .value = value,
              .version = value == kNoValue ? -1 : parent.storage->version,
              .parent = &parent,
              .step = std::move(step),
              .top = &parent.root(),
              .depth = parent.depth + 1});
}

Memory::Alias& Memory::add_step(Alias& parent, Node step, const Tensor& tensor) {
  Tensor nameless = tensor;
  nameless.id = 0;
  return add_view(nameless, shape_of(tensor), parent, std::move(step), kNoValue);
}

Memory::Alias& Memory::add_window(const Tensor& tensor, Alias& relative) {
  if (same_geometry(relative.tensor, tensor)) {
    return add_view(tensor, relative.shape, relative, reshape_step(relative.shape), kNoValue);
  }
  Alias& root = relative.root();
  const Tensor& whole = root.tensor;
  const int64_t count = element_count(whole);
  const int64_t start = tensor.offset - whole.offset;
  if (whole.dtype != tensor.dtype) throw Declined("it reaches the same memory through two dtypes");
  if (!lies_within(tensor, whole)) {
    throw Declined("it reaches memory outside the tensor that it was given", "pass a contiguous tensor");
  }
  require_static(root.shape);
  const Ints order = memory_order(whole);
  Alias* step = &add_step(root, permute_step(order), permuted(whole, order));
  step = &add_step(*step, reshape_step({count}), flat(whole, whole.offset, count));
  step = &add_step(*step, slice_step(0, start, start + extent(tensor)), flat(whole, tensor.offset, extent(tensor)));
  return add_view(tensor, shape_of(tensor), *step, as_strided_step(tensor), kNoValue);
}

// Each write would climb a long chain, and each read after it descend again, so its end becomes a window on the root.
void Memory::shorten(Alias& view) {
  Alias& root = view.root();
  if (view.depth <= kLongChain || view.tensor.dtype != root.tensor.dtype || !lies_within(view.tensor, root.tensor) ||
      !is_static(view.shape) || !is_static(root.shape)) {
    return;
  }
  Tensor nameless = view.tensor;
  nameless.id = 0;
  const Alias& window = add_window(nameless, root);
  view.parent = window.parent;
  view.step = window.step;
  view.depth = window.depth;
}

ValueId Memory::read(Alias& alias) {
  std::vector<Alias*> stale;
  for (Alias* view = &alias; view->parent != nullptr && view->version != view->storage->version; view = view->parent) {
    shorten(*view);
    stale.push_back(view);
  }
  for (; !stale.empty(); stale.pop_back()) {
    Alias& view = *stale.back();
    Node node = view.step;
    node.arguments[0].argument = {TensorRef{view.parent->value}};
    view.value = emit_(std::move(node), view.tensor, view.shape);
    view.version = view.storage->version;
  }
  return alias.value;
}

void Memory::write(Alias& alias, ValueId value) {
  Alias* view = &alias;
  std::vector<std::pair<Alias*, ValueId>> updated;
  while (view->parent != nullptr) {
    shorten(*view);
    updated.emplace_back(view, value);
    std::optional<Node> inverse = inverse_of(view->step, *graph_, read(*view->parent), value);
    if (!inverse) {
      Tensor nameless = view->tensor;
      nameless.id = 0;
      require_static(view->shape);
      view = &add_window(nameless, view->root());
      continue;
    }
    inverse->view = !inverse->op.ends_with("_scatter");
    view = view->parent;
    value = emit_(std::move(*inverse), view->tensor, view->shape);
  }
  view->value = value;
  view->written = true;
  ++view->storage->version;
  for (const auto& [link, current] : updated) {
    link->value = current;
    link->version = link->storage->version;
  }
  for (Alias* other : view->storage->roots) {
    if (other != view) overlay(*view, *other);
  }
}

void Memory::overlay(const Alias& written, Alias& other) {
  if (!overlap(written.tensor, other.tensor)) return;
  if (same_geometry(written.tensor, other.tensor)) {
    other.value = written.value;
    return;
  }
  if (written.tensor.dtype != other.tensor.dtype) throw Declined("it writes to memory that two dtypes share");
  require_static(written.shape);
  require_static(other.shape);
  const int64_t start = std::min(written.tensor.offset, other.tensor.offset);
  const int64_t end =
      std::max(written.tensor.offset + extent(written.tensor), other.tensor.offset + extent(other.tensor));
  const Tensor span = flat(other.tensor, start, end - start);
  const auto window = [&](const Alias& root) {
    return as_strided_step(root.tensor, {Size(root.tensor.offset - start)});
  };

  ValueId memory = emit_(make_node("aten::zeros", "", {{"size", list_of(sizes(span))}, {"dtype", {Size(span.dtype)}}}),
                         span, shape_of(span));
  for (const Alias* root : {static_cast<const Alias*>(&other), &written}) {
    memory = emit_(inverse_of(window(*root), *graph_, memory, root->value).value(), span, shape_of(span));
  }
  Node node = window(other);
  node.arguments[0].argument = {TensorRef{memory}};
  other.value = emit_(std::move(node), other.tensor, other.shape);
}

}  // namespace ovb::trace

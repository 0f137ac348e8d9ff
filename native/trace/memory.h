// Which tensors share memory. It turns reads and writes through any view into pure values of the graph.
//
// A storage has roots: the tensors through which the trace first met it. Every other tensor on it is a chain of view
// steps from a root. A write goes up the chain to the root, and other views are read anew when they are next used.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <unordered_map>

#include "graph/graph.h"

namespace ovb::trace {

class Memory {
 public:
  struct Storage;

  struct Alias {
    Storage* storage = nullptr;
    Tensor tensor = {};
    Shape shape;
    ValueId value = kNoValue;
    int64_t version = 0;  // The storage's version when a view's value was read.
    Alias* parent = nullptr;
    Node step = {};
    Alias* top = nullptr;   // The root of a view.
    int64_t depth = 0;      // At least the number of steps from there.
    int64_t external = -1;  // Of a root that the caller can see.
    bool written = false;   // Of a root.

    Alias& root() { return top != nullptr ? *top : *this; }
  };

  struct Storage {
    std::vector<Alias*> roots;
    int64_t version = 0;
  };

  // Adds a node with one result, of a tensor's dtype and memory order, to the graph.
  using Emit = std::function<ValueId(Node node, const Tensor& like, const Shape& shape)>;

  Memory(const Graph& graph, Emit emit) : graph_(&graph), emit_(std::move(emit)) {}

  // Null for a tensor from outside the trace.
  Alias* find(const Tensor& tensor, size_t input_count);
  Alias& add_root(const Tensor& tensor, ValueId value, int64_t external);
  // Without a value, it is read when it is first used.
  Alias& add_view(const Tensor& tensor, Shape shape, Alias& parent, Node step, ValueId value);
  // A view that is known only by its sizes, strides and offset in the storage of `relative`.
  Alias& add_window(const Tensor& tensor, Alias& relative);
  bool knows(const Tensor& tensor) const { return storages_.contains(tensor.storage); }
  void forget(const Tensor& tensor) { storages_.erase(tensor.storage); }

  ValueId read(Alias& alias);
  void write(Alias& alias, ValueId value);

 private:
  Alias& add(Alias alias);
  Alias& add_step(Alias& parent, Node step, const Tensor& tensor);
  void shorten(Alias& view);
  void overlay(const Alias& written, Alias& other);

  const Graph* graph_;
  Emit emit_;
  std::deque<Alias> aliases_;
  std::deque<Storage> all_storages_;
  std::unordered_map<uint64_t, Storage*> storages_;
  std::unordered_map<uint64_t, Alias*> by_id_;
};

// The same elements at the same places. Strides of dimensions of one element do not matter.
bool same_geometry(const Tensor& a, const Tensor& b);

}  // namespace ovb::trace

// Computes symbolic sizes inside the network, from the shapes of its inputs where it can.
#include <algorithm>

#include "lower/builder.h"

namespace ovb::lower {
namespace {

// Sizes are far below the limits of int32, whatever their loose bounds say.
PortType size_type(Shape shape, Range range) {
  return {DType::i64, std::move(shape), {std::max(range.low, -kExactIntegers), std::min(range.high, kExactIntegers)}};
}

Value combine(const char* type, const Value& a, const Value& b, DType dtype = DType::i64) {
  return a.builder().emit(type, 1, {a, b}, {{"auto_broadcast", "numpy"}}, {dtype, {}, full_range(dtype)});
}

}  // namespace

Value Builder::size(const Size& size) {
  if (size.is_static()) return scalar(DType::i64, static_cast<double>(size.value()));
  const Range range = size.range();
  if (range.magnitude() > kExactIntegers && !holds(le(max(size, -size), static_cast<int64_t>(kExactIntegers)))) {
    throw Declined("a size that varies is past 2^24, where OpenVINO's integers are not exact", "use a fixed shape");
  }
  const std::string key = size.str();
  if (const auto known = known_sizes_.find(key); known != known_sizes_.end()) return known->second;

  Value total = input_size(size);
  if (!total) {
    for (const Size::Term& term : size.terms()) {
      Value product;
      if (term.coefficient != 1 || term.factors.empty()) product = this->size(term.coefficient);
      for (const auto& factor : term.factors) {
        product = product ? combine("Multiply", product, atom(*factor)) : atom(*factor);
      }
      total = total ? combine("Add", total, product) : product;
    }
  }
  return known_sizes_[key] = bounded(total, size_type({}, range).range);
}

Value Builder::sizes(const Shape& sizes) {
  Ints fixed;
  for (const Size& item : sizes) fixed.push_back(item.hint());
  if (is_static(sizes)) return ints(fixed);
  std::vector<Value> parts;
  Range range = sizes[0].range();
  for (const Size& item : sizes) {
    range = range.join(item.range());
    parts.push_back(item.is_static() ? ints({item.value()})
                                     : emit("Unsqueeze", 1, {size(item), ints({0})}, {}, size_type({1}, item.range())));
  }
  return parts.size() == 1 ? parts[0] : emit("Concat", 1, parts, {{"axis", 0}}, size_type({std::ssize(sizes)}, range));
}

Value Builder::input_size(const Size& size) {
  for (const Network::End& input : network_.inputs) {
    const Value tensor(*this, input.port);
    const Shape shape = tensor.shape();
    const auto dim = std::ranges::find(shape, size);
    if (dim == shape.end()) continue;
    const Value all = emit("ShapeOf", 3, {tensor}, {{"output_type", DType::i64}},
                           size_type({std::ssize(shape)}, {0, kExactIntegers}));
    return emit("Gather", 8, {all, this->size(dim - shape.begin()), this->size(0)}, {{"batch_dims", 0}},
                size_type({}, size.range()));
  }
  return {};
}

Value Builder::atom(const Size::Atom& atom) {
  Value& known = known_sizes_["atom " + atom.key];
  if (known) return known;
  using Kind = Size::Kind;
  if (atom.kind == Kind::symbol) {
    known = input_size(Size::symbol(atom.index, 0, 0, 0));
    if (!known) {
      symbol_inputs_[network_.inputs.size()] = atom.index;
      known = parameter(atom.key, size_type({}, atom.range));
    }
    return known;
  }
  const Value a = size(atom.a);
  const Value b = size(atom.b);
  if (atom.kind == Kind::min || atom.kind == Kind::max) {
    known = combine(atom.kind == Kind::min ? "Minimum" : "Maximum", a, b);
  } else if (atom.kind == Kind::eq || atom.kind == Kind::lt) {
    const Value truth = combine(atom.kind == Kind::eq ? "Equal" : "Less", a, b, DType::boolean);
    known = emit("Convert", 1, {truth}, {{"destination_type", DType::i64}}, size_type({}, atom.range));
  } else if (atom.kind == Kind::mod) {
    known = combine("FloorMod", a, b);
  } else {
    // Taking the remainder off first makes the division exact, however the plugin rounds.
    const Value multiple = combine("Subtract", a, combine("FloorMod", a, b));
    known = combine("Divide", multiple, b);
  }
  return known;
}

}  // namespace ovb::lower

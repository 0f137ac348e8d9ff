#include "lower/table.h"

#include <algorithm>
#include <array>
#include <map>

#include "graph/foreign.h"
#include "lower/complex.h"
#include "lower/ops/arithmetic.h"

namespace ovb::lower {
namespace {

using Rows = std::map<std::string, Lowering, std::less<>>;

Rows& table() {
  static Rows rows;
  return rows;
}

Rows& complex_table() {
  static Rows rows;
  return rows;
}

const Lowering* find_row(std::string_view op, const Rows& rows = table()) {
  auto row = rows.find(op);
  if (row == rows.end()) row = rows.find(functional_name(op));
  return row == rows.end() ? nullptr : &row->second;
}

void require_supported(DType dtype) {
  if (dtype == DType::f64) throw Declined("OpenVINO computes float64 as float32", "use float32");
  if (dtype == DType::c128) throw Declined("OpenVINO computes float64 as float32", "use complex64");
  if (dtype == DType::u16 || dtype == DType::u32 || dtype == DType::u64) {
    throw Declined(text("OpenVINO does not compute exactly in ", name(dtype)), "use a signed integer type");
  }
}

void require_exact(const Value& value, const char* role) {
  if (!is_integer(value.dtype())) return;
  if (value.range().magnitude() > kExactIntegers) {
    throw Declined(text(role, " may pass 2^24, where OpenVINO's integers are not exact"));
  }
  if (!value.range().within(full_range(value.dtype()))) {
    throw Declined(text(role, " may overflow ", name(value.dtype()), ", where OpenVINO saturates and PyTorch wraps"),
                   "use int64");
  }
}

Value convert(const Value& value, DType dtype) {
  constexpr double kLargestHalf = 65504;
  const Range range = dtype == DType::f16 && value.range().magnitude() > kLargestHalf ? Range{} : value.range();
  return value.builder().emit("Convert", 1, {value}, {{"destination_type", dtype}}, {dtype, value.shape(), range});
}

Value to_working_type(const Value& value) {
  require_supported(value.dtype());
  require_exact(value, "an integer argument");
  return is_half(value.dtype()) ? convert(value, DType::f32) : value;
}

// A number that torch.jit.trace has saved comes back as a float64 tensor, which eager rounds to its partner's type.
bool is_rounded_constant(const Value& value, const Graph& graph, const Node& node) {
  constexpr std::array kArithmetic{"aten::add", "aten::div", "aten::mul", "aten::rsub", "aten::sub"};
  return value.dtype() == DType::f64 && value.shape().empty() && value.layer().type == "Const" &&
         std::ranges::count(kArithmetic, functional_name(node.op)) != 0 &&
         graph[node.results.at(0)].dtype == DType::f32;
}

Value to_result(Value value, const PortType& expected) {
  Builder& builder = value.builder();
  const Shape shape = value.shape();
  bool same = shape.size() == expected.shape.size();
  for (size_t dim = 0; same && dim < shape.size(); ++dim) same = builder.holds(eq(shape[dim], expected.shape[dim]));
  if (!same) {
    throw Declined(text("its lowering gives ", describe(value.dtype(), shape), " where eager gives ",
                        describe(expected.dtype, expected.shape)));
  }
  if (value.dtype() != expected.dtype) {
    value = is_half(expected.dtype) ? convert(cast(value, DType::f32), expected.dtype) : cast(value, expected.dtype);
  }
  require_exact(value, "its result");
  // One spelling for equal sizes keeps later lowerings from having to guard on them again.
  if (!value.layer().inputs.empty()) builder.type_of(value).shape = expected.shape;
  return value;
}

std::vector<Value> lower_decomposition(Builder& builder, const Graph& graph, const Node& node,
                                       const std::function<Value(ValueId)>& outer) {
  std::map<ValueId, Value> inner;
  const auto value = [&](ValueId id) { return inner.contains(id) ? inner.at(id) : outer(id); };
  std::map<ValueId, bool> needed;
  for (const ValueId id : node.decomposed_results) needed[id] = true;
  for (auto part = node.decomposition.rbegin(); part != node.decomposition.rend(); ++part) {
    for (const ValueId id : part->inputs()) needed[id] = true;
  }
  for (const Node& part : node.decomposition) {
    try {
      const auto results = lower_node(builder, graph, part, value, [&](ValueId id) { return needed.contains(id); });
      for (size_t i = 0; i < results.size(); ++i) inner[part.results[i]] = results[i];
    } catch (const Declined& declined) {
      throw Declined(text("it decomposes into ", part.op, ", and ", declined.what()), declined.remedy());
    }
  }
  std::vector<Value> results;
  results.reserve(node.decomposed_results.size());
  for (const ValueId id : node.decomposed_results) results.push_back(to_working_type(value(id)));
  return results;
}

bool has_complex(const Graph& graph, const Node& node) {
  const auto is_c64 = [&](ValueId id) {
    if (graph[id].dtype == DType::c64 && graph[id].shape.size() == OVB_MAX_RANK)
      throw Declined("a complex tensor has too many dimensions");
    return graph[id].dtype == DType::c64;
  };
  return std::ranges::count_if(node.inputs(), is_c64) + std::ranges::count_if(node.results, is_c64) > 0;
}

std::vector<Value> lower_complex(const Call& call, const Graph& graph, const std::function<Value(ValueId)>& value) {
  const Node& node = call.node();
  const Lowering* row = find_row(node.op, complex_table());
  if (row == nullptr) throw Declined("it has no lowering for complex numbers");
  if (*row) return (*row)(call).values;

  if (call.has("value") && call.number("value") != 0) throw Declined("its value would also fill the imaginary part");
  const auto lower_part = [&](Value Complex::* part) {
    const auto part_of = [&](ValueId id) {
      return (graph[id].dtype == DType::c64 ? Complex::from_pairs(value(id)) : Complex::from_real(value(id))).*part;
    };
    return (*find_row(node.op))(Call(call.builder(), graph, node, part_of, [](ValueId) { return true; })).values;
  };
  std::vector<Value> results = lower_part(&Complex::real);
  const std::vector<Value> imaginary = lower_part(&Complex::imaginary);
  for (size_t i = 0; i < results.size(); ++i) results[i] = Complex{results[i], imaginary[i]}.pairs();
  return results;
}

}  // namespace

ComplexFamily::ComplexFamily(std::initializer_list<Row> rows) {
  for (const Row& row : rows) complex_table().emplace(row.op, row.lowering);
}

Family::Family(std::initializer_list<Row> rows) {
  for (const Row& row : rows) table().emplace(row.op, row.lowering);
}

bool has_lowering(std::string_view op) { return find_row(op) != nullptr; }

std::vector<Value> lower_node(Builder& builder, const Graph& graph, const Node& node,
                              const std::function<Value(ValueId)>& value, const std::function<bool(ValueId)>& used) {
  const Lowering* row = find_row(node.op);
  // Ops such as attention carry the mark for a dropout that is usually off. Their rows decline the rest.
  if (node.random && row == nullptr) {
    throw Declined("it draws from PyTorch's random stream, which OpenVINO cannot replay",
                   "none is needed in training; else, if it is a dropout, call eval() on the model");
  }
  if (row == nullptr && node.varies) throw Declined("the size of its result depends on values");
  const bool complex = has_complex(graph, node);
  if (row == nullptr && !complex && node.decomposed_results.empty()) throw Declined(missing_lowering(node));
  for (const ValueId id : node.results) {
    if (used(id)) require_supported(graph[id].dtype);
  }

  const auto working = [&](ValueId id) {
    const Value given = value(id);
    return is_rounded_constant(given, graph, node) ? builder.scalar(DType::f32, given.layer().data.as<double>()[0])
                                                   : to_working_type(given);
  };
  const Call call(builder, graph, node, working, used);
  std::vector<Value> results;
  if (complex) {
    results = lower_complex(call, graph, working);
  } else {
    results = row != nullptr ? (*row)(call).values : lower_decomposition(builder, graph, node, value);
  }
  results.resize(node.results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (!used(node.results[i])) continue;
    if (!results[i]) throw Declined(text("its result ", i, " has no lowering"));
    results[i] = to_result(results[i], held_type({graph[node.results[i]].dtype, graph[node.results[i]].shape}));
  }
  return results;
}

}  // namespace ovb::lower

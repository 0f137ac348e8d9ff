#include "graph/size.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>

#include "base/error.h"

namespace ovb {
namespace {

using Kind = Size::Kind;
using Term = Size::Term;

constexpr int64_t kMaxSymbols = 1 << 16;
constexpr int64_t kMaxBound = int64_t{1} << 62;  // Survives the way through a double.
// Products multiply out, and an atom spells out its operands, so either could double with each op.
constexpr size_t kMaxTerms = 1024;
constexpr size_t kMaxLength = 1 << 16;

void require_manageable(bool condition) {
  if (!condition)
    throw Declined(text("a size that varies has more than ", kMaxTerms, " terms or ", kMaxLength, " characters"),
                   "keep that size fixed");
}

// These wrap, as the ends of open slices are near the limits of int64.
int64_t plus(int64_t a, int64_t b) { return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b)); }
int64_t times(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

int64_t compute(Kind kind, int64_t a, int64_t b) {
  switch (kind) {
    case Kind::floor_div:
      if (b == -1) return times(a, b);  // The least integer would trap.
      // Only a call that some guard turns away can divide by zero.
      return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
    case Kind::mod:
      return plus(a, times(times(b, -1), compute(Kind::floor_div, a, b)));
    case Kind::min:
      return std::min(a, b);
    case Kind::max:
      return std::max(a, b);
    case Kind::eq:
      return a == b ? 1 : 0;
    default:
      return a < b ? 1 : 0;
  }
}

template <class Op>
Range corners(const Range& a, const Range& b, const Op& op) {
  const auto [low, high] = std::minmax({op(a.low, b.low), op(a.low, b.high), op(a.high, b.low), op(a.high, b.high)});
  return {low, high};
}

Range bounds(Kind kind, const Range& a, const Range& b) {
  switch (kind) {
    case Kind::floor_div:
      if (b.low <= 0) return {-a.magnitude(), a.magnitude()};
      return corners(a, b, [](double x, double y) { return std::floor(x / y); });
    case Kind::mod:
      return {std::min(b.low + 1, 0.0), std::max(b.high - 1, 0.0)};
    case Kind::min:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Kind::max:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    default:
      return {0, 1};
  }
}

std::string factors_key(const Term& term) {
  std::string key;
  for (const auto& factor : term.factors) key += (key.empty() ? "" : "*") + factor->key;
  return key;
}

Size to_size(const Size::Atom& atom) {
  if (atom.kind != Kind::symbol) return Size::apply(atom.kind, atom.a, atom.b);
  return Size::symbol(atom.index, atom.a.hint(), static_cast<int64_t>(atom.range.low),
                      static_cast<int64_t>(atom.range.high));
}

Size to_size(const Term& term) {
  Size out = term.coefficient;
  for (const auto& factor : term.factors) out = out * to_size(*factor);
  return out;
}

// Splits `a` into divisor * quotient + rest, for a divisor of one term.
std::pair<Size, Size> divide_terms(const Size& a, const Term& divisor) {
  Size quotient;
  Size rest;
  for (const Term& term : a.terms()) {
    if (term.factors.empty() && divisor.factors.empty()) {
      quotient = quotient + compute(Kind::floor_div, term.coefficient, divisor.coefficient);
      rest = rest + compute(Kind::mod, term.coefficient, divisor.coefficient);
      continue;
    }
    Term left{compute(Kind::floor_div, term.coefficient, divisor.coefficient), {}};
    const auto key = [](const auto& atom) -> const std::string& { return atom->key; };
    std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(left.factors), {}, key, key);
    if (compute(Kind::mod, term.coefficient, divisor.coefficient) == 0 &&
        left.factors.size() + divisor.factors.size() == term.factors.size()) {
      quotient = quotient + to_size(left);
    } else {
      rest = rest + to_size(term);
    }
  }
  return {quotient, rest};
}

std::optional<Size> simplify_division(Kind kind, const Size& a, const Size& b) {
  const bool is_mod = kind == Kind::mod;
  if (a == 0 || b == 0) return is_mod ? a : 0;
  if (a == b) return is_mod ? 0 : 1;
  if (a.range().low >= 0 && (b - a).range().low > 0) return is_mod ? a : 0;
  const std::vector<Term> divisor = b.terms();
  if (divisor.size() != 1) return std::nullopt;
  const auto [quotient, rest] = divide_terms(a, divisor[0]);
  if (quotient != 0) return is_mod ? mod(rest, b) : quotient + floor_div(rest, b);
  if (is_mod || !b.is_static() || b.hint() < 0) return std::nullopt;
  // (x // c + k) // b is (x + k*c) // (c*b), so strided layers in a row stay one atom.
  for (const Term& term : a.terms()) {
    if (term.coefficient != 1 || term.factors.size() != 1) continue;
    const Size::Atom& inner = *term.factors[0];
    if (inner.kind == Kind::floor_div && inner.b.is_static() && inner.b.hint() > 0) {
      return floor_div(inner.a + (a - to_size(term)) * inner.b, inner.b * b);
    }
  }
  return std::nullopt;
}

std::optional<Size> simplify_comparison(Kind kind, const Size& a, const Size& b) {
  const Range gap = (a - b).range();
  if (kind == Kind::eq) {
    if (gap.low > 0 || gap.high < 0) return 0;
    if (gap.low == 0 && gap.high == 0) return 1;
  } else if (kind == Kind::lt) {
    if (gap.high < 0) return 1;
    if (gap.low >= 0) return 0;
  } else {
    if (gap.high <= 0) return kind == Kind::min ? a : b;
    if (gap.low >= 0) return kind == Kind::min ? b : a;
  }
  return std::nullopt;
}

std::string atom_key(Kind kind, const Size& a, const Size& b) {
  constexpr std::array kNames{"", "floordiv", "mod", "min", "max", "eq", "lt"};
  std::string first = a.str();
  std::string second = b.str();
  if ((kind == Kind::min || kind == Kind::max || kind == Kind::eq) && first < second) std::swap(first, second);
  return text(kNames.at(static_cast<size_t>(kind)), "(", first, ", ", second, ")");
}

}  // namespace

Size Size::sum(std::vector<Term> terms, int64_t hint) {
  std::map<std::string, Term, std::greater<>> merged;
  for (Term& term : terms) {
    std::ranges::sort(term.factors, {}, [](const auto& atom) -> const std::string& { return atom->key; });
    const auto [place, is_new] = merged.try_emplace(factors_key(term), term);
    if (!is_new) place->second.coefficient = plus(place->second.coefficient, term.coefficient);
  }
  terms.clear();
  size_t length = 0;
  for (auto& [key, term] : merged) {
    length += key.size();
    if (term.coefficient != 0) terms.push_back(std::move(term));
  }
  require_manageable(terms.size() <= kMaxTerms && length <= kMaxLength);
  Size out = hint;
  if (!terms.empty() && !terms[0].factors.empty()) out.terms_ = std::make_shared<std::vector<Term>>(std::move(terms));
  return out;
}

Size Size::symbol(int64_t index, int64_t hint, int64_t low, int64_t high) {
  if (index < 0 || index >= kMaxSymbols || low > high)
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                text("Expected a symbol numbered below ", kMaxSymbols, " with low <= high, but found ", index, " in [",
                     low, ", ", high, "]."));
  const auto bound = [](int64_t value) { return static_cast<double>(std::clamp(value, -kMaxBound, kMaxBound)); };
  const Range range{bound(low), bound(high)};
  return sum({{1, {std::make_shared<Atom>(Atom{Kind::symbol, index, hint, 0, range, text("s", index)})}}}, hint);
}

Size Size::apply(Kind kind, const Size& a, const Size& b) {
  const int64_t hint = compute(kind, a.hint_, b.hint_);
  if (a.is_static() && b.is_static()) return hint;
  const bool divides = kind == Kind::floor_div || kind == Kind::mod;
  if (auto simpler = divides ? simplify_division(kind, a, b) : simplify_comparison(kind, a, b)) return *simpler;
  const Atom atom{kind, 0, a, b, bounds(kind, a.range(), b.range()), atom_key(kind, a, b)};
  return sum({{1, {std::make_shared<Atom>(atom)}}}, hint);
}

int64_t Size::value() const {
  if (!is_static()) throw Declined("it needs a fixed size where one varies", "keep that size fixed");
  return hint_;
}

Range Size::range() const {
  Range total{0, 0};
  for (const Term& term : terms()) {
    Range product{static_cast<double>(term.coefficient), static_cast<double>(term.coefficient)};
    for (const auto& factor : term.factors) product = corners(product, factor->range, std::multiplies<>());
    total = {total.low + product.low, total.high + product.high};
  }
  return total;
}

int64_t Size::evaluate(std::span<const int64_t> symbols) const {
  if (is_static()) return hint_;
  int64_t total = 0;
  for (const Term& term : *terms_) {
    int64_t product = term.coefficient;
    for (const auto& atom : term.factors) {
      const auto index = static_cast<size_t>(atom->index);
      if (atom->kind == Kind::symbol && index >= symbols.size())
        throw Error(OVB_CODE_INVALID_ARGUMENT, text("Expected ", atom->key, " to be a size of an input."));
      product = times(product, atom->kind == Kind::symbol
                                   ? symbols[index]
                                   : compute(atom->kind, atom->a.evaluate(symbols), atom->b.evaluate(symbols)));
    }
    total = plus(total, product);
  }
  return total;
}

int64_t Size::symbol_index() const {
  if (is_static() || terms_->size() != 1) return -1;
  const Term& term = terms_->front();
  const bool bare = term.coefficient == 1 && term.factors.size() == 1 && term.factors[0]->kind == Kind::symbol;
  return bare ? term.factors[0]->index : -1;
}

std::vector<Term> Size::terms() const {
  if (!is_static()) return *terms_;
  return hint_ == 0 ? std::vector<Term>{} : std::vector<Term>{{hint_, {}}};
}

std::string Size::str() const {
  if (is_static()) return std::to_string(hint_);
  std::string out;
  for (const Term& term : *terms_) {
    if (term.coefficient < 0) out += out.empty() ? "-" : " - ";
    if (term.coefficient > 0 && !out.empty()) out += " + ";
    const auto count = static_cast<uint64_t>(times(term.coefficient, term.coefficient < 0 ? -1 : 1));
    if (count != 1 || term.factors.empty()) out += std::to_string(count) + (term.factors.empty() ? "" : "*");
    out += factors_key(term);
  }
  return out;
}

bool operator==(const Size& a, const Size& b) {
  if (a.is_static() || b.is_static()) return a.terms_ == b.terms_ && a.hint_ == b.hint_;
  return a.terms_ == b.terms_ || a.str() == b.str();
}

Size operator+(const Size& a, const Size& b) {
  const int64_t hint = plus(a.hint_, b.hint_);
  if (a.is_static() && b.is_static()) return hint;
  std::vector<Term> terms = a.terms();
  std::ranges::move(b.terms(), std::back_inserter(terms));
  return Size::sum(std::move(terms), hint);
}

Size operator*(const Size& a, const Size& b) {
  const int64_t hint = times(a.hint_, b.hint_);
  if (a.is_static() && b.is_static()) return hint;
  std::vector<Term> terms;
  require_manageable(a.terms().size() * b.terms().size() <= kMaxTerms);
  for (const Term& left : a.terms()) {
    for (Term right : b.terms()) {
      right.coefficient = times(right.coefficient, left.coefficient);
      right.factors.insert(right.factors.end(), left.factors.begin(), left.factors.end());
      terms.push_back(std::move(right));
    }
  }
  return Size::sum(std::move(terms), hint);
}

std::ostream& operator<<(std::ostream& out, const Size& size) { return out << size.str(); }

Size element_count(std::span<const Size> shape) {
  Size count = 1;
  for (const Size& size : shape) count = count * size;
  return count;
}

bool is_static(std::span<const Size> shape) { return std::ranges::all_of(shape, &Size::is_static); }

std::string describe(DType dtype, std::span<const Size> shape) {
  std::string out = text(name(dtype), "[");
  for (size_t dim = 0; dim < shape.size(); ++dim) out += (dim == 0 ? "" : ", ") + shape[dim].str();
  return out + "]";
}

}  // namespace ovb

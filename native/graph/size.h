// Integers that may depend on the sizes of a call's inputs.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace ovb {

// A constant, or a polynomial over symbols and over the atoms that polynomials cannot express. The form is canonical,
// so `==` proves equality. It does not prove inequality: ask Builder::holds for a decision that depends on values.
class Size {
 public:
  enum class Kind : uint8_t { symbol, floor_div, mod, min, max, eq, lt };
  struct Atom;
  struct Term {
    int64_t coefficient = 0;
    std::vector<std::shared_ptr<const Atom>> factors;
  };

  Size(int64_t constant = 0) : hint_(constant) {}  // NOLINT(google-explicit-constructor)
  static Size symbol(int64_t index, int64_t hint, int64_t low, int64_t high);
  static Size apply(Kind kind, const Size& a, const Size& b);

  bool is_static() const { return terms_ == nullptr; }
  int64_t value() const;                  // Throws Declined if it is symbolic.
  int64_t hint() const { return hint_; }  // Its value in the traced call.
  Range range() const;
  int64_t evaluate(std::span<const int64_t> symbols) const;
  int64_t symbol_index() const;  // -1 unless it is one bare symbol.
  std::vector<Term> terms() const;
  std::string str() const;

  friend bool operator==(const Size& a, const Size& b);
  friend Size operator+(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);

 private:
  static Size sum(std::vector<Term> terms, int64_t hint);

  int64_t hint_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Size::Atom {
  Kind kind = Kind::symbol;
  int64_t index = 0;  // Of a symbol.
  Size a, b;          // The operands of any other kind. For a symbol, `a` is its traced value.
  Range range;
  std::string key;
};

inline Size operator-(const Size& a) { return a * -1; }
inline Size operator-(const Size& a, const Size& b) { return a + -b; }
inline Size floor_div(const Size& a, const Size& b) { return Size::apply(Size::Kind::floor_div, a, b); }
inline Size ceil_div(const Size& a, const Size& b) { return floor_div(a + b - 1, b); }
inline Size mod(const Size& a, const Size& b) { return Size::apply(Size::Kind::mod, a, b); }
inline Size min(const Size& a, const Size& b) { return Size::apply(Size::Kind::min, a, b); }
inline Size max(const Size& a, const Size& b) { return Size::apply(Size::Kind::max, a, b); }

// Conditions are sizes that are 0 or 1.
inline Size eq(const Size& a, const Size& b) { return Size::apply(Size::Kind::eq, a, b); }
inline Size lt(const Size& a, const Size& b) { return Size::apply(Size::Kind::lt, a, b); }
inline Size le(const Size& a, const Size& b) { return 1 - lt(b, a); }

std::ostream& operator<<(std::ostream& out, const Size& size);

using Shape = std::vector<Size>;

Size element_count(std::span<const Size> shape);
bool is_static(std::span<const Size> shape);
std::string describe(DType dtype, std::span<const Size> shape);  // "float32[s0, 128]"

}  // namespace ovb

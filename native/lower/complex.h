// A network holds complex64 as float32 with a last axis of 2, which is how it lies in memory.
#pragma once

#include "lower/call.h"

namespace ovb::lower {

// Rows for calls that have a complex argument or result, which no other row sees. They take and give such pairs.
// A row with no lowering says that the op only moves elements, so its usual row serves for each part in turn.
struct ComplexFamily {
  ComplexFamily(std::initializer_list<Row> rows);
};

// The type that a network holds a tensor in.
PortType held_type(PortType type);

struct Complex {
  static Complex from_pairs(const Value& pairs);
  static Complex from_real(const Value& x);
  // A tensor or a real number, of any dtype.
  static Complex from_argument(const Call& call, std::string_view name);
  Value pairs() const;

  Value real;
  Value imaginary;
};

}  // namespace ovb::lower

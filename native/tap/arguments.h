// An op's arguments in the host protocol's JSON, and back.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <map>

#include "tap/core.h"

namespace ovb::tap {

// What each {"host": text} stands for.
using HostValues = std::map<std::string, c10::IValue>;

// Appends the tensors in `value` to `tensors`.
Json encode(const c10::IValue& value, std::vector<at::Tensor>& tensors, HostValues& host_values);

struct Decoder {
  std::function<const at::Tensor&(int64_t)> slot;
  std::span<const int64_t> sizes;
  const HostValues& host_values;

  c10::IValue decode(const Json& value, const c10::TypePtr& type) const;
};

// Appends the defined tensors in a value or a list.
void collect(const c10::IValue& value, std::vector<at::Tensor>& tensors);

// Generators, and the states to which they can be put back.
class Generators {
 public:
  void save(at::Generator generator);  // Only the first state of each is kept.
  void save_all(const HostValues& host_values);
  void restore() const;
  Generators renewed() const;  // The same generators, in the states that they have now.

 private:
  std::vector<std::pair<at::Generator, at::Tensor>> saved_;
};

}  // namespace ovb::tap

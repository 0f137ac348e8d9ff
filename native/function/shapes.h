// Decides, from the sizes that a callable has been given, which of them to treat as varying.
#pragma once

#include <map>
#include <set>

#include "base/options.h"
#include "trace/generalise.h"
#include "trace/recorder.h"

namespace ovb::function {

using trace::VaryingSize;

// What a trace should be generalised over, and the side traces that it needs for that.
struct Request {
  std::vector<VaryingSize> sizes = {};
  bool declared = false;
  std::vector<std::vector<Ints>> probes = {};  // For each side trace, the sizes of each input.
};

// The sizes that the `dynamic` option names, with probes if the host has no symbols. With `strict`, an entry that
// names no input, or a size outside its range, is an error; else the call is just not one that the option covers.
Request declared_request(const Options& options, const std::vector<trace::Input>& inputs,
                         std::span<const Tensor> tensors, bool symbolic_host, bool strict);

// Throws if `dynamic` is set and names none of the inputs. It may name optional ones that a call leaves out.
void require_declared_input(const Options& options, const std::vector<trace::Input>& inputs);

class ShapeHistory {
 public:
  // Notes a traced call, and gives the sizes to generalise over if the time has come.
  Request traced(std::span<const Tensor> tensors, Request declared, bool symbolic_host, bool has_static_plan);
  void generalised(std::span<const Tensor> tensors);
  // Notes a call that a dynamic plan can serve, and says whether its sizes have become the common ones.
  bool is_common(std::span<const Tensor> tensors);
  // A static plan has been dropped for its memory, so the next shape must lead for longer.
  void back_off() { ++patience_; }
  bool wants_static(std::span<const Tensor> tensors) const;

 private:
  // The calls whose inputs have the same dtypes and ranks.
  struct Family {
    Ints first;
    std::vector<bool> varies;
    std::set<Ints> seen;
    int traces = 0;
    int generalisations = 0;
  };

  Family& family(std::span<const Tensor> tensors);

  std::map<Ints, Family> families_;
  Ints leader_;  // By majority vote.
  int64_t lead_ = 0;
  int patience_ = 0;
  Ints promoted_;
};

Ints all_sizes(std::span<const Tensor> tensors);

}  // namespace ovb::function

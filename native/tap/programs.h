#pragma once

#include <map>
#include <mutex>

#include "tap/ovbridge_tap.h"
#include "tap/program.h"

namespace ovb::tap {

// The programs of one function, and the replay of a call. Safe to share between threads.
class Programs {
 public:
  void add(std::shared_ptr<Program> program, size_t input_count, ovb_function* function);
  void keep(std::span<const int64_t> tickets);
  void drop(ovb_function* function, const State* state);

  ovb_tap_verdict replay(ovb_function* function, const State& state, Tensors inputs, ovb_tap_call& call);

 private:
  // A direct plan that the core has chosen, and the inputs that it chose it for.
  struct Shortcut {
    std::shared_ptr<Program> program;
    std::vector<Layout> layouts;
  };

  std::shared_ptr<Program> find(int64_t ticket);
  std::shared_ptr<Program> shortcut(int64_t context, Tensors inputs);
  void remember(const std::shared_ptr<Program>& program, Tensors inputs);
  void drop(ovb_function* function, int64_t context, bool weights_changed);

  std::mutex mutex_;
  std::map<int64_t, std::shared_ptr<Program>> programs_;
  Shortcut shortcut_;
};

}  // namespace ovb::tap

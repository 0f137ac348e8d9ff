// The smallest host: it computes y = relu(x * weight), and follows docs/host-protocol.md through the C ABI alone.
#pragma once

#include <filesystem>
#include <memory>
#include <source_location>
#include <string>
#include <vector>

#include "ovbridge.h"

namespace ovb::test {

// These end the process if they are not met.
void expect(bool condition, std::source_location place = std::source_location::current());
void expect_success(ovb_error* error, std::source_location place = std::source_location::current());

// The error's code, or 0 for none. Frees the error.
int32_t code_of(ovb_error* error);
std::string take(char* text);

template <class T, auto kFree>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(kFree), kFree>>;
using OwnedModel = Owned<ovb_model, ovb_model_free>;
using OwnedTrace = Owned<ovb_trace, ovb_trace_free>;

OwnedModel load(const std::filesystem::path& path, const std::string& options = "");

// A new folder, which is removed at exit.
const std::filesystem::path& scratch_folder();

using Floats = std::vector<float>;

// A float32 vector that is told apart from others by its address.
ovb_tensor describe(const Floats& values);
Floats ramp(size_t size, float start);

class Host {
 public:
  explicit Host(const std::string& options = R"({"placement": "openvino"})");

  Floats eager(const Floats& x) const;
  Floats call(const Floats& x) const;
  void export_to(const Floats& x, const std::filesystem::path& path) const;
  int64_t replays() const;
  ovb_function* function() const { return function_.get(); }

 private:
  OwnedTrace record(const Floats& x, const Floats& y, bool for_export) const;
  bool replay(int64_t ticket, const Floats& x, Floats& y) const;

  Floats weight_ = {3};
  Owned<ovb_function, ovb_function_free> function_;
};

}  // namespace ovb::test

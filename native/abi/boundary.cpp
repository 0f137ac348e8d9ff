#include "abi/boundary.h"

#include <algorithm>
#include <new>
#include <string>

#include "runtime/interrupt.h"

struct ovb_error {
  ovb_code code;
  std::string message;
};

namespace ovb::abi {
namespace {

// Stands in when there is no memory left for an error of its own. Its message is short enough to need none.
ovb_error* out_of_memory() {
  static ovb_error error{OVB_CODE_INTERNAL, "Out of memory."};
  return &error;
}

ovb_error* describe_exception() {
  try {
    throw;
  } catch (const Error& error) {
    return new ovb_error{error.code(), error.what()};
  } catch (const Declined& declined) {
    const std::string remedy = declined.remedy().empty() ? "" : "\n  remedy: " + declined.remedy();
    return new ovb_error{OVB_CODE_UNSUPPORTED, text("Cannot run on OpenVINO.\n  cause:  ", declined.what(), remedy)};
  } catch (const runtime::Interrupted& interrupted) {
    return new ovb_error{OVB_CODE_ENVIRONMENT, interrupted.what()};
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  } catch (const std::exception& exception) {
    return new ovb_error{OVB_CODE_INTERNAL, text("Internal error in ovbridge: ", exception.what())};
  }
}

}  // namespace

ovb_error* capture_error() noexcept {
  try {
    try {
      return describe_exception();
    } catch (const std::bad_alloc&) {
      return out_of_memory();
    } catch (...) {
      return new ovb_error{OVB_CODE_INTERNAL, "Internal error in ovbridge: an exception of an unknown type."};
    }
  } catch (...) {
    return out_of_memory();
  }
}

std::string_view utf8(const char* string, const char* name) { return &not_null(string, name); }

std::span<const Tensor> tensors(const ovb_tensor* first, int64_t count, const char* name) {
  if (count < 0)
    throw Error(OVB_CODE_INVALID_ARGUMENT, text("Expected a count of `", name, "`, but found ", count, "."));
  if (count == 0) return {};
  const std::span<const Tensor> all(&not_null(first, name), static_cast<size_t>(count));
  for (const Tensor& tensor : all) validate(tensor);
  return all;
}

char* new_text(std::string_view string) {
  char* copy = new char[string.size() + 1];
  *std::ranges::copy(string, copy).out = '\0';
  return copy;
}

}  // namespace ovb::abi

int32_t ovb_error_code(const ovb_error* error) { return error == nullptr ? 0 : error->code; }

const char* ovb_error_message(const ovb_error* error) { return error == nullptr ? "" : error->message.c_str(); }

void ovb_error_free(ovb_error* error) {
  if (error != ovb::abi::out_of_memory()) delete error;
}

void ovb_text_free(char* text) { delete[] text; }  // NOLINT(readability-non-const-parameter): the ABI's signature.

// What every ABI function needs to keep exceptions in and bad arguments out.
#pragma once

#include <span>
#include <string_view>

#include "base/error.h"
#include "base/tensor.h"
#include "ovbridge.h"

namespace ovb::abi {

// Turns the exception in flight into an error. Never null, even when memory has run out.
ovb_error* capture_error() noexcept;

template <class Body>
ovb_error* guarded(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return capture_error();
  }
}

template <class T>
T& not_null(T* pointer, const char* name) {
  if (pointer == nullptr) throw Error(OVB_CODE_INVALID_ARGUMENT, text("Expected `", name, "`, but found NULL."));
  return *pointer;
}

std::string_view utf8(const char* string, const char* name);
std::span<const Tensor> tensors(const ovb_tensor* first, int64_t count, const char* name);  // Validates each.
char* new_text(std::string_view string);                                                    // For ovb_text_free.

}  // namespace ovb::abi

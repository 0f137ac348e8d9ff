// NumPy's .npy files. Paths are UTF-8.
#pragma once

#include <string>
#include <vector>

#include "ovbridge.h"

namespace ovb::run {

struct Array {
  ovb_tensor tensor{};
  std::vector<char> memory;
};

// The result is in the machine's byte order, with the strides of the file: row-major or column-major.
Array read_npy(const std::string& path);

// Fails if writing to `path` would replace something without leave, or cannot work.
void check_destination(const std::string& path, bool overwrite);

// Writes a row-major tensor. A failure leaves what was there before.
void write_npy(const std::string& path, const ovb_tensor& tensor);

}  // namespace ovb::run

#include "npy.h"

#include <CLI/Encoding.hpp>
#include <algorithm>
#include <bit>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <random>
#include <regex>

#include "array.h"

namespace ovb::run {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr uint32_t kMaxHeader = 4096;  // NumPy writes under 400 bytes for the most dimensions that a tensor can have.
constexpr int64_t kMaxBytes = int64_t{8} << 30;
constexpr size_t kAlignment = 64;

std::string system_error() { return std::generic_category().message(errno); }

std::string take(std::istream& file, size_t count) {
  std::string bytes(count, '\0');
  if (!file.read(bytes.data(), std::ssize(bytes))) fail("a whole .npy header, but found the end of the file");
  return bytes;
}

std::string read_header(std::istream& file) {
  if (take(file, kMagic.size()) != kMagic) fail("an array saved by numpy.save, but found another kind of file");
  const int version = static_cast<uint8_t>(take(file, 2).front());
  if (version < 1 || version > 3) fail("version 1, 2 or 3 of the .npy format, but found version ", version);
  uint32_t length = 0;
  std::ranges::copy(take(file, version == 1 ? 2 : 4), reinterpret_cast<char*>(&length));
  if (length > kMaxHeader) fail("a header of at most ", kMaxHeader, " bytes, but found one of ", length);
  return take(file, length);
}

// The header is a Python dictionary with three keys, in any order.
std::string field(const std::string& header, const std::string& key, const std::string& value, const char* expected) {
  std::smatch match;
  if (!std::regex_search(header, match, std::regex("['\"]" + key + R"(['"]\s*:\s*)" + value)))
    fail("`", key, "` in the header to be ", expected, ", but found something else");
  return match[1];
}

const ElementType& type_with_code(std::string_view code) {
  const auto types = element_types();
  const auto found = std::ranges::find(types, code, &ElementType::npy_code);
  if (found == types.end()) fail("booleans, integers or floats of up to 64 bits, but found the dtype ", code);
  return *found;
}

void read_sizes(const std::string& header, ovb_tensor& tensor) {
  const std::string shape = field(header, "shape", R"(\(((\s*\d{1,18}\s*,)*(\s*\d{1,18})?)\s*\))", "a tuple of sizes");
  std::istringstream text(shape);
  char comma = 0;
  for (int64_t size = 0; text >> size; text >> comma) {
    if (tensor.rank == OVB_MAX_RANK) fail("at most ", OVB_MAX_RANK, " dimensions, but found more");
    tensor.sizes[tensor.rank++] = size;
  }
}

void set_strides(ovb_tensor& tensor, bool column_major) {
  const int64_t most = kMaxBytes / element_type(tensor.dtype).size;
  int64_t stride = 1;
  for (int64_t i = 0; i < tensor.rank; ++i) {
    const int64_t dim = column_major ? i : tensor.rank - 1 - i;
    const int64_t size = std::max<int64_t>(tensor.sizes[dim], 1);
    if (size > most / stride)
      fail("an array of at most ", kMaxBytes >> 30, " GiB, but found ", describe(tensor.dtype, sizes(tensor)));
    tensor.strides[dim] = stride;
    stride *= size;
  }
}

// Its errors say what was expected and what was found.
Array read_array(std::istream& file, int64_t file_size) {
  const std::string header = read_header(file);
  const std::string code = field(header, "descr", R"(['"]([<>|=]\w+)['"])", "a plain dtype");
  const ElementType& type = type_with_code(code.substr(1));
  Array array;
  ovb_tensor& tensor = array.tensor;
  tensor.dtype = type.dtype;
  read_sizes(header, tensor);
  set_strides(tensor, field(header, "fortran_order", "(True|False)", "True or False") == "True");

  const int64_t bytes = element_count(tensor) * type.size;
  if (const int64_t left = file_size - file.tellg(); left != bytes)
    fail(bytes, " bytes of data for ", describe(tensor.dtype, sizes(tensor)), ", but found ", left);
  array.memory.resize(bytes);
  if (!file.read(array.memory.data(), bytes)) fail(bytes, " bytes of data, but could read only ", file.gcount());
  if (code.front() == '>')
    for (auto at = array.memory.begin(); at != array.memory.end(); at += type.size) std::reverse(at, at + type.size);
  tensor.data = array.memory.data();
  return array;
}

std::string header_of(const ovb_tensor& tensor) {
  std::ostringstream fields;
  fields << "{'descr': '<" << element_type(tensor.dtype).npy_code << "', 'fortran_order': False, 'shape': (";
  for (const int64_t size : sizes(tensor)) fields << size << ", ";
  fields << ")}";
  std::string header = std::string(kMagic) + '\1' + '\0' + "??";
  const size_t start = header.size();
  header += fields.str();
  header.resize((header.size() / kAlignment + 1) * kAlignment, ' ');
  header.back() = '\n';
  header[start - 2] = static_cast<char>(header.size() - start);
  header[start - 1] = static_cast<char>((header.size() - start) >> 8);
  return header;
}

}  // namespace

Array read_npy(const std::string& path) {
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(CLI::to_path(path), error));
  if (error) fail("Expected a .npy file at ", path, ", but found none: ", error.message(), ".");
  std::ifstream file(CLI::to_path(path), std::ios::binary);
  if (!file) fail("Cannot read ", path, ": ", system_error(), ".");
  try {
    return read_array(file, size);
  } catch (const std::runtime_error& mismatch) {
    fail("Cannot read ", path, ". Expected ", mismatch.what(), ".");
  }
}

void check_destination(const std::string& path, bool overwrite) {
  const fs::path file = fs::absolute(CLI::to_path(path));
  if (!fs::is_directory(file.parent_path())) fail("Cannot write ", path, ": its folder does not exist.");
  if (!fs::exists(file)) return;
  if (!fs::is_regular_file(file)) fail("Cannot write ", path, ": it is a folder or a device. Name a file.");
  if (!overwrite) fail("Cannot write ", path, ": it exists. Pass --overwrite to replace it.");
}

void write_npy(const std::string& path, const ovb_tensor& tensor) {
  const fs::path target = fs::weakly_canonical(fs::absolute(CLI::to_path(path)));
  const fs::path draft = target.parent_path() / (".ovbridge-run-" + std::to_string(std::random_device()()));
  std::ofstream file(draft, std::ios::binary);
  file << header_of(tensor);
  file.write(static_cast<const char*>(tensor.data), element_count(tensor) * element_type(tensor.dtype).size);
  file.close();
  std::error_code error(file ? 0 : errno, std::generic_category());
  if (file) fs::rename(draft, target, error);
  if (file && !error) return;
  std::error_code ignored;
  fs::remove(draft, ignored);
  fail("Cannot write ", path, ": ", error.message(), ".");
}

}  // namespace ovb::run

// Files that appear whole or not at all.
#pragma once

#include <filesystem>
#include <span>
#include <string_view>

#include "base/tensor.h"

namespace ovb::write {

// A file and its companions. They are written under their own names in a hidden folder beside the target, where they
// can be tried out, and leave it only when they are published.
class Draft {
 public:
  // Throws Error(OVB_CODE_FILE) if the target may not be written.
  Draft(std::filesystem::path target, bool overwrite);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  const std::filesystem::path& target() const { return target_; }
  std::filesystem::path path() const { return folder_ / target_.filename(); }  // Of the main file, for now.

  void write(std::span<const Bytes> parts) const { write(target_.filename(), parts); }
  void write(const std::filesystem::path& name, std::span<const Bytes> parts) const;

  // The main file never stands beside another model's companions. A failure leaves the earlier files as they were.
  void publish();

 private:
  void check_target(const std::filesystem::path& target) const;
  void put(const std::filesystem::path& file, const std::filesystem::path& target) const;

  std::filesystem::path target_;
  std::filesystem::path folder_;
  bool overwrite_;
  bool holds_earlier_files_ = false;
};

// Writes or replaces one file. A reader sees the old contents or the new.
void write_file(const std::filesystem::path& path, std::span<const Bytes> parts);

// `what` completes "Expected", for the error if there is no such file.
Bytes read_file(const std::filesystem::path& path, std::string_view what);

inline Bytes bytes_of(std::string_view text) { return Bytes::borrow(text.data(), text.size()); }
inline std::string_view text_of(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace ovb::write

#include "write/draft.h"

#include <cerrno>
#include <fstream>
#include <random>
#include <vector>

#include "base/error.h"

namespace ovb::write {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(std::string_view action, const fs::path& path,
                       std::error_code error = {errno, std::generic_category()}) {
  throw Error(OVB_CODE_FILE, text("Cannot ", action, " ", path.string(), ": ", error.message(), "."));
}

[[noreturn]] void refuse_to_replace(const fs::path& path) {
  throw Error(OVB_CODE_FILE, text("Cannot write ", path.string(),
                                  ": the file exists. Choose another path, or set the option `overwrite`."));
}

bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

}  // namespace

Draft::Draft(fs::path target, bool overwrite) : target_(std::move(target)), overwrite_(overwrite) {
  check_target(target_);
  std::error_code error;
  do {
    folder_ = target_.parent_path() / text(".ovbridge-", std::random_device()(), ".tmp");
  } while (!fs::create_directory(folder_, error) && !error);
  if (error) fail("write", target_, error);
}

Draft::~Draft() {
  if (std::error_code ignored; !holds_earlier_files_) fs::remove_all(folder_, ignored);
}

void Draft::check_target(const fs::path& target) const {
  if (std::error_code ignored; fs::is_directory(target, ignored))
    fail("write", target, std::make_error_code(std::errc::is_a_directory));
  if (!overwrite_ && is_taken(target)) refuse_to_replace(target);
}

void Draft::write(const fs::path& name, std::span<const Bytes> parts) const {
  const fs::path target = target_.parent_path() / name;
  check_target(target);
  std::ofstream file(folder_ / name, std::ios::binary);
  if (!file) fail("write", target);
  std::error_code ignored;
  if (const fs::file_status earlier = fs::status(target, ignored); fs::exists(earlier))
    fs::permissions(folder_ / name, earlier.permissions(), ignored);
  for (const Bytes& part : parts) file << text_of(part);
  file.close();
  if (!file) fail("write", target);
}

void Draft::put(const fs::path& file, const fs::path& target) const {
  std::error_code error;
  if (!overwrite_) {
    fs::create_hard_link(file, target, error);  // Unlike a rename, it fails if another process has just taken the name.
    if (!error) return;
    check_target(target);  // Else the file system has no links.
  }
  fs::rename(file, target, error);
  if (error) fail("write", target, error);
}

void Draft::publish() {
  std::vector<fs::path> targets;  // The companions, then the main file.
  for (const fs::directory_entry& file : fs::directory_iterator(folder_))
    if (file.path() != path()) targets.push_back(target_.parent_path() / file.path().filename());
  targets.push_back(target_);
  for (const fs::path& target : targets) check_target(target);

  // No call renames several files at once, so the earlier main file goes first, and the new one comes last.
  const auto aside = [&](size_t i) { return folder_ / text("earlier-", i); };
  size_t published = 0;
  try {
    for (size_t i = targets.size(); targets.size() > 1 && overwrite_ && i-- > 0;) {
      std::error_code error;
      if (is_taken(targets[i])) fs::rename(targets[i], aside(i), error);
      if (error) fail("write", targets[i], error);
    }
    for (; published < targets.size(); ++published) put(folder_ / targets[published].filename(), targets[published]);
  } catch (...) {
    for (size_t i = 0; i < targets.size(); ++i) {
      std::error_code error;
      if (i < published) fs::remove(targets[i], error);
      if (is_taken(aside(i))) fs::rename(aside(i), targets[i], error);
      holds_earlier_files_ |= is_taken(aside(i));
    }
    throw;
  }
}

void write_file(const fs::path& path, std::span<const Bytes> parts) {
  Draft draft(path, /*overwrite=*/true);
  draft.write(parts);
  draft.publish();
}

Bytes read_file(const fs::path& path, std::string_view what) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error)
    throw Error(OVB_CODE_FILE,
                text("Expected ", what, " at ", path.string(), ", but found no file: ", error.message(), "."));
  const Bytes bytes(size);
  std::ifstream file(path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(bytes.data()), static_cast<std::streamsize>(size))) fail("read", path);
  return bytes;
}

}  // namespace ovb::write

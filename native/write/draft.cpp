#include "write/draft.h"

#include <cerrno>
#include <fstream>
#include <random>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "write/leftovers.h"

namespace ovb::write {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDraftPrefix = ".ovbridge-";
constexpr const char* kEarlier = ".earlier";      // The folder in a draft for the files that it replaces.
constexpr std::chrono::hours kOrphanedAfter(24);  // By then, whoever began a draft has been killed.
constexpr uintmax_t kMaxGraphBytes = uintmax_t{2} << 30;
constexpr uintmax_t kMaxFileBytes = uintmax_t{256} << 30;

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

Bytes room_for(const fs::path& path, uintmax_t size) try { return Bytes(size); } catch (const std::bad_alloc&) {
  fail(text("read the ", size, " bytes of"), path, std::make_error_code(std::errc::not_enough_memory));
}

std::vector<fs::path> drafts_beside(const fs::path& target) {
  std::vector<fs::path> drafts;
  std::error_code error;
  for (fs::directory_iterator file(target.parent_path() / ".", error); !error && file != end(file);
       file.increment(error)) {
    const std::string name = file->path().filename().string();
    if (name.starts_with(kDraftPrefix) && name.ends_with(".tmp")) drafts.push_back(target.parent_path() / name);
  }
  return drafts;
}

// An old draft stays only while it may hold the last copy of another model.
void remove_leftovers(const fs::path& published) {
  std::error_code error;
  for (const fs::path& draft : drafts_beside(published)) {
    if (is_taken(draft / kEarlier / published.filename())) fs::remove_all(draft / kEarlier, error);
    const fs::file_time_type used = fs::last_write_time(draft, error);
    if (!error && used < fs::file_time_type::clock::now() - kOrphanedAfter && !is_taken(draft / kEarlier))
      fs::remove_all(draft, error);
  }
}

}  // namespace

fs::path whole_model_at(const fs::path& path) {
  if (is_taken(path)) return path;
  for (const fs::path& draft : drafts_beside(path)) {
    fs::path earlier = draft / kEarlier / path.filename();
    if (!is_taken(earlier) || !is_taken(draft / path.filename())) continue;
    log::warning(text("An export to ", path.string(), " has not finished, so the earlier model is taken from ",
                      earlier.string(), ". Export it again, or copy that folder's files back."));
    return earlier;
  }
  return path;
}

Draft::Draft(fs::path target, bool overwrite) : target_(std::move(target)), overwrite_(overwrite) {
  check_target(target_);
  std::error_code error;
  do {
    folder_ = target_.parent_path() / text(kDraftPrefix, std::random_device()(), ".tmp");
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

  // No call renames several files at once, so the earlier main file leaves first, and the new one comes last. By the
  // time it leaves, its companions are where it goes, so that a kill at any moment leaves one whole model.
  const auto aside = [&](const fs::path& target) { return folder_ / kEarlier / target.filename(); };
  size_t published = 0;
  try {
    for (size_t i = 0; targets.size() > 1 && overwrite_ && i < targets.size(); ++i) {
      if (!is_taken(targets[i])) continue;
      std::error_code error;
      fs::create_directory(folder_ / kEarlier, error);
      if (targets[i] == target_) {
        fs::rename(target_, aside(target_), error);
      } else {
        fs::create_hard_link(targets[i], aside(targets[i]), error);
        if (error) fs::copy_file(targets[i], aside(targets[i]), error);
      }
      if (error) fail("write", targets[i], error);
    }
    for (; published < targets.size(); ++published) put(folder_ / targets[published].filename(), targets[published]);
  } catch (...) {
    for (size_t i = 0; i < targets.size() && !holds_earlier_files_; ++i) {
      std::error_code error;
      if (i < published) fs::remove(targets[i], error);
      if (is_taken(targets[i]) || !is_taken(aside(targets[i]))) continue;
      fs::rename(aside(targets[i]), targets[i], error);
      holds_earlier_files_ = static_cast<bool>(error);
    }
    throw;
  }
  remove_leftovers(target_);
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
  const std::string extension = strings::lower_case(path.extension().string());
  if (const uintmax_t limit = extension == ".xml" || extension == ".onnx" ? kMaxGraphBytes : kMaxFileBytes;
      size > limit)
    throw Error(OVB_CODE_FILE, text("Expected ", what, " of at most ", limit >> 30, " GiB at ", path.string(),
                                    ", but found ", size, " bytes."));
  const Bytes bytes = room_for(path, size);
  std::ifstream file(path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(bytes.data()), static_cast<std::streamsize>(size))) fail("read", path);
  return bytes;
}

}  // namespace ovb::write

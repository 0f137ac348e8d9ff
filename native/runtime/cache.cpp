// An entry appears by a rename and is checked when it is read, so processes share the folder without any lock.
#include "runtime/cache.h"

#include <xxhash.h>

#include <algorithm>
#include <iomanip>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/platform.h"
#include "runtime/blob.h"
#include "runtime/instruction_cap.h"
#include "write/container.h"

namespace ovb::runtime {
namespace {

namespace fs = std::filesystem;

constexpr const char* kExtension = ".ovbcache";

std::string hash_of(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return text(std::hex, std::setfill('0'), std::setw(16), hash.high64, std::setw(16), hash.low64);
}

// A folder of its own keeps the cache from ever removing another's files.
fs::path folder_of(const Options& options) { return fs::path(options.cache_dir) / "ovbridge-cache"; }

uintmax_t limit_of(const Options& options) { return static_cast<uintmax_t>(options.cache_limit_mb) << 20; }

void warn_once(const Options& options, std::string_view problem) {
  static std::mutex mutex;
  static auto* const warned = new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  if (warned->insert(options.cache_dir).second)
    log::warning(text("Cannot add to the cache in ", options.cache_dir, ", so later starts stay slow. ", problem));
}

// Removes the entries that have gone unused for longest. Another process may be doing the same.
void shrink(const fs::path& folder, uintmax_t limit) {
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> entries;
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    const fs::file_time_type used = file.last_write_time(error);
    if (error || file.path().extension() != kExtension) continue;
    if (const uintmax_t size = file.file_size(error); !error) entries.emplace_back(used, size, file.path());
  }
  std::ranges::sort(entries, std::greater());
  uintmax_t total = 0;
  for (const auto& [used, size, path] : entries) {
    total += size;
    if (total > limit) fs::remove(path, error);
  }
}

template <class Open>
auto fetch(const Options& options, const CacheKey& key, const Open& open) -> std::optional<decltype(open(Bytes()))> {
  const fs::path path = folder_of(options) / key.file_name();
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return std::nullopt;
  try {
    auto value = open(write::read_file(path, "a cache entry"));
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    log::info(text("Took ", path.string(), " from the cache."));
    return value;
  } catch (const Error& error) {
    log::info(text("Cannot use the cache entry ", path.string(), ", so it is made anew. ", error.what()));
    return std::nullopt;
  }
}

template <class Make>
void store(const Options& options, const CacheKey& key, const Make& make) try {
  const fs::path folder = folder_of(options);
  fs::create_directories(folder);
  const Bytes entry = make(folder);
  if (entry.size() > limit_of(options)) {
    return warn_once(options, text("An entry of ", (entry.size() >> 20) + 1, " MB is over `cache_limit_mb`, which is ",
                                   options.cache_limit_mb, "."));
  }
  write::write_file(folder / key.file_name(), std::array{entry});
  log::info(text("Added ", (folder / key.file_name()).string(), " to the cache."));
  shrink(folder, limit_of(options));
} catch (const std::runtime_error& error) {
  warn_once(options, error.what());
} catch (const std::bad_alloc&) {
  warn_once(options, "There is not enough memory.");
}

}  // namespace

CacheKey::CacheKey(std::string_view kind, const Options& options) : kind_(kind) {
  add(OVB_VERSION).add(api().version).add(options.device).add(hardware_of(options.device)).add(hardware_of("CPU"));
  add(instruction_cap());
  add(text(static_cast<int>(options.precision), " ", std::hexfloat, options.max_error, " ", options.threads, " ",
           static_cast<int>(options.optimize_for), " ", options.profile));
  for (const auto& [name, value] : options.config) add(name).add(value);
}

CacheKey& CacheKey::add(std::string_view text) {
  hashes_ += hash_of(text);
  return *this;
}

CacheKey& CacheKey::add(const Bytes& bytes) { return add(write::text_of(bytes)); }

CacheKey& CacheKey::add(const Tensor& tensor) { return add(describe(tensor)).add(copy_of(tensor)); }

CacheKey& CacheKey::add(const write::Ir& ir) { return add(ir.xml).add(ir.weights).add(write::to_json(ir.notes)); }

CacheKey& CacheKey::add(const Network& network) { return add(write::to_ir(network)); }

std::string CacheKey::file_name() const { return text(kind_, "-", hash_of(hashes_), kExtension); }

std::optional<std::string> cache_get(const Options& options, const CacheKey& key) {
  if (options.cache_dir.empty()) return std::nullopt;
  return fetch(options, key, [](const Bytes& entry) { return std::string(write::unseal(entry).payload); });
}

void cache_put(const Options& options, const CacheKey& key, std::string_view value) {
  if (options.cache_dir.empty()) return;
  store(options, key, [&](const fs::path& /*folder*/) { return write::seal("{}", write::bytes_of(value)); });
}

std::shared_ptr<const Model> compile_or_import(const write::Ir& ir, const Options& options) {
  const auto compile = [&] { return std::make_shared<const Model>(ir, options); };
  // The CPU plugin makes its kernels anew on an import, so there the cache would only add hashing and reading.
  if (options.cache_dir.empty() || options.device == "CPU" || !can_export(options.device)) return compile();

  require_device(options.device);
  CacheKey key("model", options);
  key.add(ir);
  for (const auto& [name, value] : compile_properties(options, ir.grain, false, ir.notes.arithmetic))
    key.add(name).add(value);
  Options as_compiled;
  as_compiled.device = options.device;
  if (auto found = fetch(options, key, [&](const Bytes& entry) { return from_blob(entry, as_compiled).model; }))
    return *found;
  auto model = compile();
  store(options, key, [&](const fs::path& folder) { return to_blob(*model, "", folder); });
  return model;
}

}  // namespace ovb::runtime

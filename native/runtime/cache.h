// The option cache_dir: what is slow to make is kept in files, for any process that asks for the same again.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/model.h"

namespace ovb::runtime {

// A hash of all that an entry depends on. It starts with the versions, the hardware and the options that matter.
class CacheKey {
 public:
  CacheKey(std::string_view kind, const Options& options);

  CacheKey& add(std::string_view text);
  CacheKey& add(const Bytes& bytes);
  CacheKey& add(const Tensor& tensor);
  CacheKey& add(const write::Ir& ir);
  CacheKey& add(const Network& network);

  std::string file_name() const;

 private:
  std::string kind_;
  std::string hashes_;  // One for each part, so that no two lists of parts run together alike.
};

// Neither throws for the state of the folder, and neither does anything without one. A damaged entry counts as missing.
std::optional<std::string> cache_get(const Options& options, const CacheKey& key);
void cache_put(const Options& options, const CacheKey& key, std::string_view value);

// Compiles, unless the cache has the model. It is used only for devices on which an import is the faster.
std::shared_ptr<const Model> compile_or_import(const write::Ir& ir, const Options& options);

}  // namespace ovb::runtime

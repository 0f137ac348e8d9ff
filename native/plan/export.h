#pragma once

#include <filesystem>

#include "base/options.h"
#include "trace/trace.h"

namespace ovb::plan {

// Writes `program` as a model file, once it has given `eager`'s outputs for `inputs`.
// Throws Error(OVB_CODE_UNSUPPORTED), listing every place, if a file cannot do what the call does.
void export_model(const trace::Trace& program, const trace::Trace& eager, std::span<const Tensor> inputs,
                  const Options& options, const std::filesystem::path& path);

}  // namespace ovb::plan

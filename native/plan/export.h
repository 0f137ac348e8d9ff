#pragma once

#include <filesystem>
#include <memory>

#include "trace/trace.h"
#include "write/draft.h"

namespace ovb::precision {
class Tuner;
}

namespace ovb::plan {

class Reporter;

struct Drafted {
  std::unique_ptr<write::Draft> files;
  double allowed_error = 0;  // What its lower precision may cost, or 0 at float32.
};

// Drafts `program` as a model file, which has given `eager`'s outputs for `inputs`. The host writes TorchScript, so
// that draft is empty. `reasons` are all those for which the host abandoned the trace.
// Throws Error(OVB_CODE_UNSUPPORTED), listing every place, if a file cannot do what the call does.
Drafted export_model(const trace::Trace& program, const trace::Trace& eager, std::span<const Tensor> inputs,
                     const std::vector<Fallback>& reasons, const precision::Tuner& tuner, const Reporter& reporter,
                     const std::filesystem::path& path);

// Throws likewise unless these, which `runner` got from a draft, are close enough to `eager`'s outputs.
void check_exported(std::span<const Tensor> results, const trace::Trace& eager, double allowed_error,
                    std::string_view runner);

}  // namespace ovb::plan

// Hands the regions of a plan or a file to the accuracy gate.
#pragma once

#include "plan/regions.h"
#include "precision/region.h"
#include "precision/tuner.h"

namespace ovb::plan {

// Null if the region has nothing that a lower precision applies to. It may gain a probe, and its network an output.
std::shared_ptr<precision::Region> open_region(Region& region, const Dataflow& flow,
                                               const std::shared_ptr<precision::Gate>& gate,
                                               precision::Region::Compile compile);

// Whether the program comes with quantize and dequantize ops of its own, as PT2E's do.
bool is_quantized(const trace::Trace& trace);

// The error that the gate judges a trial by.
double trial_error(const trace::Trace& trace, std::span<const trace::Result> expected, std::span<const Tensor> results);

// Adds a verdict to what a report says, and warns if it is not the precision that was asked for.
void describe(const precision::Verdict& verdict, const Options& options, Summary& summary);

// Takes a file's only region through the gate, on the examples. Gives the error that the file may have, or 0 at f32.
double tune_file(Region& region, const Dataflow& flow, const trace::Trace& eager, std::span<const Tensor> examples,
                 const precision::Tuner& tuner, Summary& summary);

}  // namespace ovb::plan

// What the opaque handles of functions, traces, plans and reports hold.
#pragma once

#include "abi/documents.h"

struct ovb_report {
  std::shared_ptr<ovb::plan::Report> report;
  std::optional<ovb::plan::Report::Totals> frozen = {};
};

struct ovb_function {
  std::shared_ptr<ovb::function::Function> function;
};

struct ovb_plan {
  std::shared_ptr<const ovb::plan::Plan> plan;
};

struct ovb_trace {
  ovb_trace(const ovb::abi::Beginning& beginning, std::span<const ovb::Tensor> inputs)
      : recorder(beginning.inputs, inputs, beginning.for_export), for_export(beginning.for_export) {}
  ovb_trace(const ovb_trace&) = delete;
  ovb_trace& operator=(const ovb_trace&) = delete;
  ~ovb_trace() {
    if (function != nullptr && !for_export) function->end();
  }

  ovb::trace::Recorder recorder;
  bool for_export;
  std::vector<ovb::Fallback> reasons;                 // All for which the host abandoned an export.
  std::shared_ptr<ovb::function::Function> function;  // Null for a side trace.
  ovb::function::Attempt attempt;                     // Has the trace once it is finished.
};

namespace ovb::abi {

// Throws unless the traces are there and finished.
trace::Traces finished(ovb_trace* const* traces, int64_t count);

}  // namespace ovb::abi

#include "precision/calibration.h"

#include "abi/boundary.h"
#include "abi/handles.h"

using namespace ovb;       // NOLINT(google-build-using-namespace)
using namespace ovb::abi;  // NOLINT(google-build-using-namespace)

struct ovb_calibration {
  precision::Calibration calibration;
  std::shared_ptr<const plan::Report> report;  // The rehearsal's.
};

namespace {

precision::Calibration& get(ovb_calibration* calibration) { return not_null(calibration, "calibration").calibration; }

}  // namespace

int32_t ovb_function_wants_calibration(const ovb_function* function) {
  return function != nullptr && function->function->tuner().wants_calibration() ? 1 : 0;
}

ovb_error* ovb_function_adopt(ovb_function* function, const ovb_calibration* calibration) {
  return guarded([&] {
    not_null(function, "function")
        .function->tuner()
        .adopt(calibration != nullptr ? std::optional(calibration->calibration.finding()) : std::nullopt);
  });
}

ovb_error* ovb_calibration_begin(ovb_function* rehearsal, ovb_calibration** out) {
  return guarded([&] {
    not_null(out, "out") = nullptr;
    function::Function& function = *not_null(rehearsal, "rehearsal").function;
    precision::Calibration calibration(function.options());
    function.rehearse(calibration.gate());
    *out = new ovb_calibration{std::move(calibration), function.reporter().report()};
  });
}

void ovb_calibration_free(ovb_calibration* calibration) { delete calibration; }

ovb_error* ovb_calibration_offer(ovb_calibration* calibration, const ovb_tensor* inputs, int64_t count, int64_t* use) {
  return guarded([&] { not_null(use, "use") = get(calibration).offer(tensors(inputs, count, "inputs")); });
}

ovb_error* ovb_calibration_take(ovb_calibration* calibration, const ovb_tensor* outputs, int64_t count,
                                const double* metric, int32_t* again) {
  return guarded([&] {
    const std::optional<double> score = metric != nullptr ? std::optional(*metric) : std::nullopt;
    const int64_t traces = not_null(calibration, "calibration").report->totals().traces;
    not_null(again, "again") = get(calibration).take(tensors(outputs, count, "outputs"), score, traces) ? 0 : 1;
  });
}

ovb_error* ovb_calibration_next(ovb_calibration* calibration, int64_t* kept) {
  return guarded([&] {
    const std::optional<size_t> next = get(calibration).next();
    not_null(kept, "kept") = next ? static_cast<int64_t>(*next) : -1;
  });
}

ovb_error* ovb_calibration_progress(ovb_calibration* calibration, char** text) {
  return guarded([&] { not_null(text, "text") = new_text(get(calibration).progress()); });
}

// The ABI functions for reports.
#include "abi/boundary.h"
#include "abi/handles.h"
#include "base/strings.h"
#include "report/forms.h"
#include "write/draft.h"

using namespace ovb;       // NOLINT(google-build-using-namespace)
using namespace ovb::abi;  // NOLINT(google-build-using-namespace)

namespace {

using Form = std::string (*)(const report::View&);

std::string written(const ovb_report* handle, Form form) {
  const ovb_report& report = not_null(handle, "report");
  return form(report::View(report.frozen ? *report.frozen : report.report->totals()));
}

ovb_error* hand_over(const ovb_report* report, Form form, char** text) {
  return guarded([&] { not_null(text, "text") = new_text(written(report, form)); });
}

Form form_for(const std::filesystem::path& path) {
  const std::string extension = strings::lower_case(path.extension().string());
  if (extension == ".html" || extension == ".htm") return report::to_html;
  if (extension == ".json") return report::to_json;
  if (extension == ".txt") return report::to_table;
  throw Error(OVB_CODE_INVALID_ARGUMENT,
              text("Expected a report's path to end in .html, .json or .txt, but found ", path.string(), "."));
}

}  // namespace

ovb_error* ovb_report_start(ovb_report** out) {
  return guarded([&] { not_null(out, "out") = new ovb_report{plan::Report::start()}; });
}

void ovb_report_stop(ovb_report* report) {
  if (report != nullptr) report->report->stop();
}

ovb_error* ovb_report_freeze(ovb_report* report) {
  return guarded([&] { not_null(report, "report").frozen = not_null(report, "report").report->totals(); });
}

ovb_error* ovb_report_json(const ovb_report* report, char** json) { return hand_over(report, report::to_json, json); }

ovb_error* ovb_report_table(const ovb_report* report, char** text) { return hand_over(report, report::to_table, text); }

ovb_error* ovb_report_html(const ovb_report* report, char** text) { return hand_over(report, report::to_html, text); }

ovb_error* ovb_report_save(const ovb_report* report, const char* path) {
  return guarded([&] {
    const std::filesystem::path file = utf8(path, "path");
    const std::string contents = written(report, form_for(file));
    write::write_file(file, std::array{write::bytes_of(contents)});
  });
}

void ovb_report_free(ovb_report* report) {
  ovb_report_stop(report);
  delete report;
}

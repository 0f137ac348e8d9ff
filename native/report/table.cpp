#include <algorithm>

#include "report/forms.h"

namespace ovb::report {
namespace {

constexpr size_t kMaxModuleRows = 24;  // The tree is cut at the depth that fits.

using Row = std::vector<std::string>;

size_t width_of(const std::string& cell) {
  return static_cast<size_t>(std::ranges::count_if(cell, [](unsigned char byte) { return (byte & 0xc0) != 0x80; }));
}

// The first column is aligned to the left, and the others to the right.
std::string aligned(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string out;
  for (const Row& row : rows) {
    out += "\n" + row[0] + std::string(widths[0] - width_of(row[0]), ' ');
    for (size_t i = 1; i < row.size(); ++i) out += std::string(widths[i] + 2 - width_of(row[i]), ' ') + row[i];
    out.erase(out.find_last_not_of(' ') + 1);
  }
  return out + "\n";
}

std::string count(int64_t number) { return number > 0 ? std::to_string(number) : "-"; }

Row heading(const View& view, std::string title) {
  Row row = {std::move(title), "OpenVINO", "framework"};
  if (view.is_timed()) row.insert(row.end(), {"ms", "share"});
  return row;
}

Row row_of(const View& view, std::string title, const Tally& tally) {
  Row row = {std::move(title), count(tally.on_openvino), count(tally.in_framework)};
  if (tally.seconds > 0) row.insert(row.end(), {milliseconds(tally.seconds), percent(view.share(tally.seconds))});
  return row;
}

std::string modules(const View& view) {
  if (view.modules.size() < 2) return {};
  size_t depth = 1;
  while (view.outline(depth).size() < view.modules.size() && view.outline(depth + 1).size() <= kMaxModuleRows) ++depth;
  std::vector<Row> rows = {heading(view, "Ops by module")};
  for (const Module* module : view.outline(depth)) {
    const std::string indent(2 + (2 * module->depth), ' ');
    const std::string kind = module->class_name.empty() ? "" : " (" + module->class_name + ")";
    rows.push_back(row_of(view, text(indent, title_of(*module), kind), module->total));
  }
  return aligned(rows);
}

std::string ops(const View& view) {
  std::vector<Row> rows = {heading(view, "Ops by name")};
  for (const Op& op : view.ops) rows.push_back(row_of(view, "  " + op.name, op));
  return aligned(rows);
}

}  // namespace

std::string to_table(const View& view) {
  const plan::Report::Totals& totals = *view.totals;
  std::string out = text("ovbridge: ", totals.traces, " traces, ", totals.compiles, " compiles, ", totals.replays,
                         " replays, ", totals.precision, totals.device.empty() ? "" : " on ", totals.device, "\n");
  if (!view.ops.empty()) out += modules(view) + ops(view) + "\n";
  out += totals.fell_back.empty() ? "Nothing fell back." : "Fell back to the framework";
  for (const Fallback& fallback : totals.fell_back) {
    out += text("\n  ", fallback.op.empty() ? "the code" : fallback.op, " in ",
                fallback.module.empty() ? "the model itself" : fallback.module, "\n    cause:  ", fallback.cause,
                "\n    remedy: ", fallback.remedy);
  }
  for (const std::string& note : totals.notes) out += "\nNote: " + note;
  return out;
}

}  // namespace ovb::report

#include <nlohmann/json.hpp>

#include "report/forms.h"

namespace ovb::report {
namespace {

using Json = nlohmann::ordered_json;

Json describe(const Module& module, bool timed) {
  Json ops = Json::array();
  for (const Op& op : module.ops) {
    Json row = {{"op", op.name}, {"on_openvino", op.on_openvino}, {"in_framework", op.in_framework}};
    if (timed) row.update(Json{{"seconds", op.seconds}, {"kernels", op.kernels}});
    ops.push_back(std::move(row));
  }
  return {{"path", module.path}, {"class", module.class_name}, {"ops", std::move(ops)}};
}

}  // namespace

std::string to_json(const View& view) {
  const plan::Report::Totals& totals = *view.totals;
  Json fell_back = Json::array();
  for (const Fallback& each : totals.fell_back)
    fell_back.push_back({{"op", each.op}, {"module", each.module}, {"cause", each.cause}, {"remedy", each.remedy}});
  Json modules = Json::array();
  Json::object_t by_module;  // A vector, so appending skips the search for each key.
  Json::object_t by_op;
  for (const Module* module : view.outline()) {
    modules.push_back(describe(*module, view.is_timed()));
    if (view.is_timed()) by_module.push_back({module->path, module->total.seconds});
  }
  for (const Op& op : view.ops) {
    if (op.seconds > 0) by_op.push_back({op.name, op.seconds});
  }
  const Json document = {{"traces", totals.traces},
                         {"compiles", totals.compiles},
                         {"replays", totals.replays},
                         {"device", totals.device},
                         {"precision", totals.precision},
                         {"error", std::min(totals.error, std::numeric_limits<double>::max())},
                         {"kept_in_float", totals.kept_in_float},
                         {"ran_on_openvino", totals.ran_on_openvino},
                         {"fell_back", std::move(fell_back)},
                         {"notes", totals.notes},
                         {"seconds_by_module", std::move(by_module)},
                         {"seconds_by_op", std::move(by_op)},
                         {"modules", std::move(modules)}};
  return document.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace ovb::report

#include "graph/foreign.h"

#include "base/strings.h"

namespace ovb {

bool names_foreign(const Node& node, const std::string& name) {
  if (!node.op.starts_with("tf::")) return false;
  // The option reads a name without a namespace, such as "Conv2D", as one of ATen's.
  const auto is_named = [&](const std::string& op) {
    const std::string bare = strings::lower_case(op.substr(op.find("::") + 2));
    return name == "aten::" + bare || strings::lower_case(name) == "tf::" + bare;
  };
  if (is_named(node.op)) return true;
  const Argument* others = node.find("stands_for");
  if (const auto* list = others != nullptr ? others->get<Argument::List>() : nullptr) {
    for (const Argument& item : *list) {
      if (const auto* op = item.get<std::string>(); op != nullptr && is_named(*op)) return true;
    }
  }
  return false;
}

std::string missing_lowering(const Node& node) {
  const Argument* given = node.op.starts_with("tf::") ? node.find("declined") : nullptr;
  const auto* cause = given != nullptr ? given->get<std::string>() : nullptr;
  return cause != nullptr ? *cause : "it has no lowering";
}

}  // namespace ovb

#include "report/dump.h"

#include <iomanip>

#include "base/log.h"
#include "base/strings.h"
#include "graph/arguments.h"
#include "write/ir.h"

namespace ovb::report {
namespace {

namespace fs = std::filesystem;

// Processes may share the folder, so a number belongs to whoever creates it.
fs::path new_folder(const fs::path& parent) {
  fs::create_directories(parent);
  uint64_t last = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with("compile-"))
      last = std::max<uint64_t>(last, std::strtoull(&name[name.find('-') + 1], nullptr, 10));
  }
  fs::path folder;
  do {
    folder = parent / text("compile-", std::setfill('0'), std::setw(4), ++last);
  } while (!fs::create_directory(folder));
  return folder;
}

void save(const fs::path& path, const std::string& contents) {
  write::write_file(path, std::array{write::bytes_of(contents)});
}

// In a trace a tensor is a value, and in a plan it is a slot.
std::string tensor_name(int32_t number) { return text("%", number); }

template <class Items, class Show>
std::string listed(const Items& items, const Show& show) {
  std::vector<std::string> parts;
  std::ranges::transform(items, std::back_inserter(parts), show);
  return strings::joined(parts);
}

std::string call_of(const Node& node) {
  const auto show = [](const NamedArgument& named) { return named.name + "=" + describe(named.argument, tensor_name); };
  return text(node.op, node.overload.empty() || node.overload == "default" ? "" : "." + node.overload, "(",
              listed(node.arguments, show), ")", node.module.empty() ? "" : "  # " + node.module, "\n");
}

class TraceListing {
 public:
  explicit TraceListing(const trace::Trace& trace) : graph_(&trace.graph) {
    for (size_t i = 0; i < trace.externals.size(); ++i) {
      const trace::External& external = trace.externals[i];
      const char* kind = external.literal ? "literal" : "weight";
      text_ += text(typed(external.value), " = ", i < trace.input_count ? "input " + external.name : kind, "\n");
    }
    add(trace.graph.nodes, "");
    for (const trace::Check& check : trace.checks)
      text_ += text("check ", tensor_name(check.value), "  # read by ", check.place.op, "\n");
    for (const trace::Guard& guard : trace.guards) text_ += text("guard ", guard.condition, "\n");
    add(trace.epilogue, "");
    text_ += text("return ", listed(trace.outputs, tensor_name), "\n");
  }

  const std::string& str() const { return text_; }

 private:
  std::string typed(ValueId id) const {
    return tensor_name(id) + ": " + describe((*graph_)[id].dtype, (*graph_)[id].shape);
  }

  void add(const std::vector<Node>& nodes, const std::string& indent) {
    for (const Node& node : nodes) {
      text_ += text(indent, listed(node.results, [this](ValueId id) { return typed(id); }), " = ", call_of(node));
      add(node.decomposition, indent + "    ");
    }
  }

  const Graph* graph_;
  std::string text_;
};

std::string listing(const plan::Program& program) {
  const auto slot = [](const plan::CoreStep::End& end) { return tensor_name(end.slot); };
  std::string out;
  int regions = 0;
  for (size_t i = 0; i < program.steps.size(); ++i) {
    if (i == program.commit) out += "commit\n";
    if (const auto* node = std::get_if<Node>(&program.steps[i].work)) {
      out += text(listed(node->results, tensor_name), " = framework ", call_of(*node));
    } else if (const auto& step = std::get<plan::CoreStep>(program.steps[i].work); step.has_region()) {
      out += text(listed(step.outputs, slot), " = region-", ++regions, "(", listed(step.inputs, slot), ")\n");
    } else {
      out += text("check ", listed(step.inputs, slot), "\n");
    }
  }
  out += text("return ", listed(program.outputs, tensor_name), "\n");
  for (const Fallback& fallback : program.summary.fell_back) out += "\n" + fallback.message() + "\n";
  return out;
}

}  // namespace

template <class Write>
void Dump::attempt(const Write& write) {
  if (folder_.empty()) return;
  try {
    write();
  } catch (const std::runtime_error& error) {
    log::warning(text("Cannot dump the graphs into ", folder_.string(), ". Check `dump_dir`. ", error.what()));
    folder_.clear();
  }
}

Dump::Dump(const Options& options, const trace::Trace& trace) : folder_(options.dump_dir) {
  attempt([&] {
    folder_ = new_folder(folder_);
    save(folder_ / "1-trace.txt", TraceListing(trace).str());
    log::info(text("Dumping the graphs into ", folder_.string(), "."));
  });
}

int Dump::lowered(const Network& network) {
  ++region_;
  attempt([&] { save(folder_ / text("2-lowered-region-", region_, ".xml"), write::to_ir(network).xml); });
  return region_;
}

void Dump::rewritten(const Network& network, int region, std::string_view part) {
  attempt([&] {
    write::Draft draft(folder_ / text("3-rewritten-region-", region, part, ".xml"), /*overwrite=*/true);
    write::save_ir(write::to_ir(network), draft);
    draft.publish();
  });
}

void Dump::plan(const plan::Program& program) {
  attempt([&] { save(folder_ / "4-plan.txt", listing(program)); });
}

}  // namespace ovb::report

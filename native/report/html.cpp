// The body is built as a document tree, so that every name and message is escaped and stays text.
#include <algorithm>
#include <pugixml.hpp>

#include "base/strings.h"
#include "report/forms.h"
#include "report/style.h"

namespace ovb::report {
namespace {

using Element = pugi::xml_node;

// A module starts open if it leads to a fallback, or has at least this share of the time.
constexpr double kShareToOpen = 20;

Element add(Element parent, const char* tag, const char* kind = nullptr, const std::string& words = {}) {
  Element element = parent.append_child(tag);
  if (kind != nullptr) element.append_attribute("class") = kind;
  if (!words.empty()) element.text() = words.c_str();
  return element;
}

void add_words(Element parent, const std::string& words) {
  parent.append_child(pugi::node_pcdata).text() = words.c_str();
}

void indent(Element element, size_t depth) { element.append_attribute("style") = text("--depth:", depth).c_str(); }

std::string count(int64_t number) { return number > 0 ? std::to_string(number) : ""; }

std::string subject_of(const Fallback& fallback) { return fallback.op.empty() ? "the code" : fallback.op; }

class Page {
 public:
  Page(const View& view, Element body) : view_(view), totals_(*view.totals), body_(body) {}

  void write() {
    if (view_.is_timed()) body_.append_attribute("class") = "timed";
    add(body_, "h1", nullptr, "ovbridge report");
    add(body_, "p", nullptr, verdict());
    tiles();
    if (!totals_.notes.empty()) notes();
    if (!totals_.fell_back.empty()) fallbacks();
    if (view_.ops.empty()) return;
    module(table("Modules", explanation(), "Module"), view_.root(), true);
    const Element by_op = table("Ops", "The same ops by name, across all modules.", "Op");
    for (const Op& op : view_.ops) op_row(add(by_op, "div", "row"), op, 0);
  }

 private:
  std::string verdict() const {
    if (totals_.ran_on_openvino.empty())
      return totals_.fell_back.empty() ? "Nothing has been compiled yet." : "Nothing runs on OpenVINO.";
    return totals_.fell_back.empty() ? "Everything that was compiled runs on OpenVINO."
                                     : "Part of the model runs in the framework. The reasons are below.";
  }

  std::string explanation() const {
    if (!view_.is_timed()) return "The ops of each module and its children. The option profile adds their times.";
    return "Each row includes its children. Times are OpenVINO's, over all replays. "
           "An op without one was fused or folded away.";
  }

  void tiles() {
    const Element all = add(body_, "div", "tiles");
    const auto tile = [&](const std::string& figure, const std::string& label) {
      const Element element = add(all, "div", "tile");
      add(element, "b", nullptr, figure);
      add_words(element, label);
    };
    const Tally& total = view_.root().total;
    tile(text(total.on_openvino, " of ", total.on_openvino + total.in_framework), "ops on OpenVINO");
    tile(totals_.device.empty() ? totals_.precision : text(totals_.device, ", ", totals_.precision),
         totals_.device.empty() ? "precision" : "device and precision");
    tile(text(totals_.traces), "traces");
    tile(text(totals_.compiles), "compiles");
    tile(text(totals_.replays), "replays");
    if (view_.is_timed() && totals_.replays > 0)
      tile(milliseconds(total.seconds / static_cast<double>(totals_.replays)) + " ms", "on OpenVINO per replay");
  }

  Element section(const char* title, const std::string& lead) {
    add(body_, "h2", nullptr, title);
    add(body_, "p", nullptr, lead);
    return add(body_, "div", "card");
  }

  void notes() {
    const Element card = section("Notes", "");
    for (const std::string& note : totals_.notes) add(card, "div", "entry", note);
  }

  // One entry for each reason, with all the modules that share it.
  void fallbacks() {
    std::map<std::tuple<std::string, std::string, std::string>, std::vector<const Fallback*>> by_reason;
    for (const Fallback& each : totals_.fell_back) by_reason[{each.cause, each.remedy, each.op}].push_back(&each);
    const Element card = section("In the framework", "What OpenVINO does not run, and why.");
    for (const auto& [reason, group] : by_reason) {
      const Fallback& first = *group.front();
      const Element entry = add(card, "div", "entry");
      add(entry, "code", "framework", subject_of(first));
      std::vector<std::string> modules;
      for (const Fallback* each : group) modules.push_back(each->module.empty() ? "the model itself" : each->module);
      const Element facts = add(entry, "dl");
      const auto fact = [&](const char* label, const char* tag, const std::string& words) {
        if (words.empty()) return;
        add(facts, "dt", nullptr, label);
        add(add(facts, "dd"), tag, nullptr, words);
      };
      fact("In", "code", strings::joined(modules));
      if (group.size() == 1) fact("Call", "code", first.call);
      fact("Cause", "span", first.cause);
      fact("Remedy", "span", first.remedy);
    }
  }

  Element table(const char* title, const std::string& lead, const char* first_column) {
    const Element card = section(title, lead);
    const Element head = add(card, "div", "row head");
    for (const char* column : {first_column, "OpenVINO", "Framework"}) add(head, "span", nullptr, column);
    if (view_.is_timed()) {
      for (const char* column : {"ms", "Share"}) add(head, "span", nullptr, column);
    }
    return card;
  }

  void cells(Element row, size_t depth, const std::string& name, const std::string& detail, const Tally& tally) {
    const Element first = add(row, "span");
    indent(first, depth);
    add(first, "code", nullptr, name);
    if (!detail.empty()) add(first, "small", nullptr, detail);
    add(row, "span", "openvino", count(tally.on_openvino));
    add(row, "span", "framework", count(tally.in_framework));
    if (tally.seconds <= 0) return;
    const std::string share = percent(view_.share(tally.seconds));
    add(row, "span", nullptr, milliseconds(tally.seconds));
    add(row, "span", nullptr, share);
    add(add(row, "span", "bar"), "i").append_attribute("style") = ("width:" + share).c_str();
  }

  void op_row(Element row, const Op& op, size_t depth) {
    cells(row, depth, op.name, strings::joined({op.kernels.begin(), op.kernels.end()}), op);
  }

  void module(Element parent, const Module& module, bool only_child) {
    Element details = add(parent, "details");
    const bool is_slow = !module.children.empty() && view_.share(module.total.seconds) >= kShareToOpen;
    if (only_child || module.has_fallbacks || is_slow) details.append_attribute("open") = "";
    Element summary = add(details, "summary", "row");
    summary.append_attribute("title") = module.path.c_str();
    cells(summary, module.depth, title_of(module), module.class_name, module.total);
    for (const size_t child : module.children) this->module(details, view_.modules[child], module.children.size() == 1);
    for (const Op& op : module.ops) op_row(add(details, "div", "row leaf"), op, module.depth + 1);
    for (const Fallback* fallback : module.fell_back) {
      const Element reason = add(details, "div", "reason");
      indent(reason, module.depth + 1);
      add(reason, "code", "framework", subject_of(*fallback));
      add_words(reason, " runs in the framework: " + fallback->cause);
    }
  }

  const View& view_;
  const plan::Report::Totals& totals_;
  Element body_;
};

}  // namespace

std::string to_html(const View& view) {
  pugi::xml_document document;
  Page(view, document.append_child("body")).write();
  std::ostringstream page;
  page << "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n<title>ovbridge report</title>\n"
       << "<style>" << kStyle << "</style>\n</head>\n";
  document.save(page, "", pugi::format_raw | pugi::format_no_declaration | pugi::format_no_empty_element_tags);
  page << "\n</html>\n";
  return std::move(page).str();
}

}  // namespace ovb::report

#include "command.h"

#include <CLI/Encoding.hpp>
#include <algorithm>
#include <chrono>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <set>

#include "array.h"
#include "model.h"
#include "npy.h"

namespace ovb::run {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kElementsShown = 10;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// Text from a model file must not steer the terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return text;
}

void print_description(const Model& model) {
  for (const auto& [name, type] : model.inputs()) std::cout << "input    " << printable(name) << ": " << type << '\n';
  for (const auto& [name, type] : model.outputs()) std::cout << "output   " << printable(name) << ": " << type << '\n';
  for (const auto& [name, text] : model.metadata())
    std::cout << "metadata " << printable(name) << ": " << text.size() << " bytes\n";
}

// Files without a name go to the inputs that have not been named, in order.
std::vector<Array> read_inputs(const Model& model, const Command& command) {
  std::vector<std::optional<std::string>> paths(model.inputs().size());
  for (const auto& [key, path] : command.inputs)
    if (std::exchange(paths[find_port(model.inputs(), key, "input")], path))
      fail("Expected one file for the input `", key, "`, but found two.");
  for (const std::string& path : command.inputs_in_order) {
    const auto vacant = std::ranges::find_if_not(paths, &std::optional<std::string>::has_value);
    if (vacant == paths.end())
      fail("Expected one file for each of ", paths.size(), " inputs, but found ",
           command.inputs.size() + command.inputs_in_order.size(), " files.");
    *vacant = path;
  }
  std::vector<Array> arrays;
  for (size_t i = 0; i < paths.size(); ++i) {
    const auto& [name, type] = model.inputs()[i];
    if (!paths[i]) fail("Expected a file for the input `", name, "` (", type, "), but found none.");
    arrays.push_back(read_npy(*paths[i]));
  }
  return arrays;
}

void check_outputs(const Model& model, const Command& command) {
  std::set<std::filesystem::path> taken;
  for (const auto& [key, path] : command.outputs) {
    find_port(model.outputs(), key, "output");
    check_destination(path, command.overwrite);
    if (!taken.insert(weakly_canonical(absolute(CLI::to_path(path)))).second)
      fail("Expected a file of its own for each output, but found ", path, " twice.");
  }
}

std::vector<std::string> labels_of(const Model& model) {
  std::vector<std::string> labels;
  std::istringstream text(model.metadata("labels"));
  for (std::string line; std::getline(text, line);) labels.push_back(line.substr(0, line.find('\r')));
  return labels;
}

std::string label_at(const std::vector<std::string>& labels, const std::string& index) {
  for (size_t i = 0; i < labels.size(); ++i)
    if (index == std::to_string(i)) return printable(labels[i]);
  fail("Expected the position of one of ", labels.size(), " labels, but found ", index, ".");
}

std::string print_output(const Port& port, const ovb_tensor& tensor, const std::vector<std::string>* labels) {
  std::string line = printable(port.name) + ": " + describe(tensor.dtype, sizes(tensor));
  for (int64_t i = 0; i < std::min(element_count(tensor), kElementsShown); ++i) {
    const std::string element = print_element(tensor, i);
    line += (i == 0 ? " = " : ", ") + (labels != nullptr ? label_at(*labels, element) : element);
  }
  return element_count(tensor) > kElementsShown ? line + ", ..." : line;
}

void print_timings(double load, std::vector<double> runs) {
  std::ranges::sort(runs);
  const auto percentile = [&](size_t percent) { return runs[((runs.size() * percent) + 99) / 100 - 1]; };
  std::cerr << std::fixed << std::setprecision(3) << "load: " << load << " ms\n";
  if (runs.size() == 1) {
    std::cerr << "run: " << runs.front() << " ms\n";
    return;
  }
  std::cerr << runs.size() << " runs: min " << runs.front() << " ms, median " << percentile(50) << " ms, p99 "
            << percentile(99) << " ms, max " << runs.back() << " ms\n";
}

void run_model(const Model& model, const Command& command, double load_time) {
  const std::vector<Array> arrays = read_inputs(model, command);
  std::vector<ovb_tensor> inputs(arrays.size());
  std::ranges::transform(arrays, inputs.begin(), &Array::tensor);
  check_outputs(model, command);
  const Port* labelled = nullptr;
  std::vector<std::string> labels;
  if (command.labelled_output) {
    labelled = &model.outputs()[find_port(model.outputs(), *command.labelled_output, "output")];
    labels = labels_of(model);
  }

  Results results;
  std::vector<double> times;
  for (int i = -command.warmup; i < command.repeat; ++i) {
    const Clock::time_point start = Clock::now();
    results = model.run(inputs);
    if (i >= 0) times.push_back(milliseconds_since(start));
  }

  for (const auto& [key, path] : command.outputs)
    write_npy(path, results.tensors[find_port(model.outputs(), key, "output")]);
  for (size_t i = 0; i < results.tensors.size(); ++i) {
    const Port& port = model.outputs()[i];
    std::cout << print_output(port, results.tensors[i], &port == labelled ? &labels : nullptr) + '\n';
  }
  print_timings(load_time, std::move(times));
}

}  // namespace

void execute(const Command& command) {
  const Clock::time_point start = Clock::now();
  const Model model(command.model, command.device, command.threads);
  const double load_time = milliseconds_since(start);
  const bool asks_to_run = !command.inputs_in_order.empty() || !command.inputs.empty() || !command.outputs.empty() ||
                           command.warmup > 0 || command.repeat > 1 || command.labelled_output;
  if (command.metadata) {
    std::cout << model.metadata(*command.metadata);
  } else if (asks_to_run) {
    run_model(model, command, load_time);
  } else {
    print_description(model);
  }
}

}  // namespace ovb::run

// ovbridge-run: runs a model file on .npy files, with no framework.
#include <CLI/CLI.hpp>
#include <iostream>

#include "command.h"
#include "ovbridge.h"

namespace {

constexpr int kMaxRuns = 10'000'000;
constexpr int kUsageError = 2;

void declare_arguments(CLI::App& app, ovb::run::Command& command) {
  app.set_version_flag("--version", ovb_version());
  app.add_option("model", command.model, "An .xml, .blob or .onnx file")->required();
  CLI::Option* const in_order = app.add_option("inputs", command.inputs_in_order, "A .npy file for each input");
  CLI::Option* const named = app.add_option("-i,--input", command.inputs, "An input's name or position, and its file");
  CLI::Option* const output =
      app.add_option("-o,--output", command.outputs, "An output's name or position, and the .npy file to write");
  for (CLI::Option* option : {named, output}) option->type_name("NAME FILE")->allow_extra_args(false);
  app.add_flag("--overwrite", command.overwrite, "Replace output files that exist");
  app.add_option("--labels", command.labelled_output, "Print this output as lines of the metadata `labels`")
      ->type_name("NAME");
  app.add_option("--warmup", command.warmup, "Runs that are not timed")->check(CLI::Range(0, kMaxRuns));
  app.add_option("--repeat", command.repeat, "Runs that are timed")->check(CLI::Range(1, kMaxRuns));
  app.add_option("--device", command.device, "An OpenVINO device, such as GPU");
  app.add_option("--threads", command.threads, "Threads for one run on the CPU");
  app.add_option("--metadata", command.metadata, "Print one entry of the model's metadata")
      ->type_name("NAME")
      ->excludes(in_order, named, output);
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("Runs a model file on OpenVINO. Given only the model, it lists the inputs, outputs and metadata.",
               "ovbridge-run");
  ovb::run::Command command;
  declare_arguments(app, command);
  try {
    app.parse(argc, app.ensure_utf8(argv));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  ovb::run::execute(command);
  if (!std::cout.flush()) throw std::runtime_error("Cannot write to the standard output.");
  return 0;
} catch (const std::bad_alloc&) {
  std::cerr << "ovbridge-run: Out of memory.\n";
  return 1;
} catch (const std::exception& error) {
  std::cerr << "ovbridge-run: " << error.what() << '\n';
  return 1;
}

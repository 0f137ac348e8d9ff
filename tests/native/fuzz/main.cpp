// fuzz --target=NAME CORPUS_FOLDER [libFuzzer's flags], or with files in place of the folder to run them again.
#include <fstream>
#include <iostream>
#include <span>

#include "host.h"
#include "target.h"

namespace {

ovb::test::Target target;

void sow(const std::filesystem::path& corpus) {
  std::filesystem::create_directories(corpus);
  int number = 0;
  for (const std::string& seed : target.seeds()) {
    ovb::test::expect(target.accepts(seed));  // Else the fuzzer would never get past the first check.
    std::ofstream(corpus / ("seed-" + std::to_string(number++)), std::ios::binary) << seed;
  }
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* count, char*** values) {
  const std::span arguments(*values, static_cast<size_t>(*count));
  ovb::test::Targets targets = ovb::test::file_targets();
  targets.merge(ovb::test::abi_targets());
  for (const auto& [name, known] : targets) {
    if (arguments.size() < 3 || arguments[1] != "--target=" + name) continue;
    target = known;
    if (!std::filesystem::is_regular_file(arguments[2])) sow(arguments[2]);
    return 0;
  }
  std::cerr << "Expected --target=NAME and a corpus. The targets are:";
  for (const auto& [name, known] : targets) std::cerr << ' ' << name;
  std::cerr << '\n';
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  target.accepts({data, size});
  return 0;
}

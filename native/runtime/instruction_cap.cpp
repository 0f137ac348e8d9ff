#include "runtime/instruction_cap.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/platform.h"
#include "base/redirect.h"
#include "base/strings.h"

namespace ovb::runtime {
namespace {

bool lacks_it() { return false; }

}  // namespace

std::string instruction_cap() {
  return strings::lower_case(platform::environment_variable("ONEDNN_MAX_CPU_ISA")
                                 .value_or(platform::environment_variable("DNNL_MAX_CPU_ISA").value_or("")));
}

int64_t usable_lanes() {
  const std::string cap = instruction_cap();
  if (cap == "sse41" || cap == "avx") return 0;
  return cap.starts_with("avx2") ? std::min<int64_t>(platform::vector_lanes(), 8) : platform::vector_lanes();
}

void extend_instruction_cap(void* openvino) {
  if (usable_lanes() == platform::vector_lanes()) return;
  std::vector<std::string> features{"avx512f",  "avx512_core",     "avx512_core_vnni",     "avx512_core_fp16",
                                    "bfloat16", "avx512_core_amx", "avx512_core_amx_int8", "avx512_core_amx_fp16"};
  if (!instruction_cap().starts_with("avx2_vnni")) features.insert(features.end(), {"avx2_vnni", "avx2_vnni_2"});
  if (usable_lanes() == 0) features.emplace_back("avx2");
  if (instruction_cap() == "sse41") features.emplace_back("avx");
  for (const std::string& feature : features) {
    const std::string name = "with_cpu_x86_" + feature;
    void* test = platform::find_symbol(openvino, text("_ZN2ov", name.size(), name, "Ev").c_str());
    if (test != nullptr && platform::redirect(test, reinterpret_cast<void*>(&lacks_it))) continue;
    throw Error(OVB_CODE_ENVIRONMENT,
                text("OpenVINO can give wrong results with ONEDNN_MAX_CPU_ISA=", instruction_cap(),
                     " on this machine, since only some of its kernels follow that. Unset it."));
  }
}

}  // namespace ovb::runtime

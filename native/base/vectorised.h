#pragma once

// Compiles a function once more for AVX2, which the loader picks where the processor has it.
#if defined(__x86_64__) && defined(__ELF__)
#define OVB_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define OVB_VECTORISED
#endif

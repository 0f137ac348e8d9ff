#pragma once

// Compiles a function once more for AVX2, which the loader picks where the processor has it.
// ThreadSanitizer would instrument the code that picks, which runs before it has started.
#if defined(__x86_64__) && defined(__ELF__) && !defined(OVB_THREAD_SANITIZER)
#define OVB_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define OVB_VECTORISED
#endif

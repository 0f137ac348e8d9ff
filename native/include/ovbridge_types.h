/* The plain data of the C ABI. The core shares it, so it stands apart from the functions of ovbridge.h. */
#ifndef OVBRIDGE_TYPES_H
#define OVBRIDGE_TYPES_H

#include <stdint.h>

typedef enum ovb_code {
  OVB_CODE_INVALID_ARGUMENT = 1, /* A wrong option, input or handle. */
  OVB_CODE_UNSUPPORTED = 2,      /* Something cannot run on OpenVINO, and may not fall back. */
  OVB_CODE_CHECK_FAILED = 3,     /* A plan does not serve these values. Nothing was changed. */
  OVB_CODE_FILE = 4,             /* A file is missing, unreadable or not what it should be. */
  OVB_CODE_ENVIRONMENT = 5,      /* A library or a device is missing, or has the wrong version. */
  OVB_CODE_OPENVINO = 6,         /* OpenVINO failed to compile or to infer. */
  OVB_CODE_INTERNAL = 7
} ovb_code;

/* The numbers are those of libtorch's ScalarType. */
typedef enum ovb_dtype {
  OVB_DTYPE_UINT8 = 0,
  OVB_DTYPE_INT8 = 1,
  OVB_DTYPE_INT16 = 2,
  OVB_DTYPE_INT32 = 3,
  OVB_DTYPE_INT64 = 4,
  OVB_DTYPE_FLOAT16 = 5,
  OVB_DTYPE_FLOAT32 = 6,
  OVB_DTYPE_FLOAT64 = 7,
  OVB_DTYPE_COMPLEX64 = 9,
  OVB_DTYPE_COMPLEX128 = 10,
  OVB_DTYPE_BOOL = 11,
  OVB_DTYPE_BFLOAT16 = 15,
  OVB_DTYPE_UINT16 = 27,
  OVB_DTYPE_UINT32 = 28,
  OVB_DTYPE_UINT64 = 29
} ovb_dtype;

#define OVB_MAX_RANK 12

/* A borrowed, strided tensor in CPU memory. Every field is 64 bits wide, so a host can pack one in a single call. */
typedef struct ovb_tensor {
  uint64_t id;      /* Identifies the tensor object while it lives. Only traces read it. */
  uint64_t storage; /* Identifies its memory. The host keeps the number from being reused during a trace. */
  void* data;       /* The first element, so `offset` is already applied. */
  int64_t offset;   /* Elements between the start of the storage and `data`. */
  int64_t dtype;
  int64_t rank;
  int64_t sizes[OVB_MAX_RANK];
  int64_t strides[OVB_MAX_RANK]; /* In elements. */
} ovb_tensor;

typedef enum ovb_action {
  OVB_ACTION_REPLAY = 0,  /* Step through the plan. */
  OVB_ACTION_TRACE = 1,   /* Run the callable eagerly, and record it. */
  OVB_ACTION_EAGER = 2,   /* Run the callable eagerly. */
  OVB_ACTION_RETREAT = 3, /* Run the callable's own code, with its children compiled in its place. */
  OVB_ACTION_VERIFY = 4,  /* Step through the plan up to its commit, and call ovb_function_verify. */
  OVB_ACTION_DONE = 5
} ovb_action;

typedef struct ovb_decision {
  int64_t action;
  int64_t ticket; /* With REPLAY and VERIFY: names the plan, and the trace that it was made from. */
} ovb_decision;

/* What the host must do before it runs the op. The arrays live until the next call on the trace. */
typedef struct ovb_needs {
  int64_t captured_count;
  const int64_t* captured; /* Positions in `tensors` of new externals: append them, in this order. */
  int64_t written_count;
  const int64_t* written; /* Externals about to be written for the first time: keep a copy of each. */
} ovb_needs;

#endif

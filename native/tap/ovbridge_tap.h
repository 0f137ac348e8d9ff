/* The C ABI of the libtorch tap: the native half of the TorchSharp host. It follows the conventions of ovbridge.h.
 *
 * A tensor is an `at::Tensor*` and a module a `std::shared_ptr<torch::nn::Module>*`, as TorchSharp holds them. */
#ifndef OVBRIDGE_TAP_H
#define OVBRIDGE_TAP_H

#include "ovbridge.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ovb_tap_error ovb_tap_error;

OVB_API int32_t ovb_tap_error_code(const ovb_tap_error* error); /* An ovb_code, or 0 if a libtorch op raised. */
OVB_API const char* ovb_tap_error_message(const ovb_tap_error* error);
OVB_API void ovb_tap_error_free(ovb_tap_error* error);

/* Dense CPU tensors as the core reads them. */
OVB_API ovb_tap_error* ovb_tap_describe(void** tensors, int64_t count, ovb_tensor* described);

/* ---- State ---- */

/* What only libtorch knows about a model: its tensors' layouts and its modules' modes, as they were at one time. */
typedef struct ovb_tap_state ovb_tap_state;

/* `owners_json` has the [path, class] of the module that owns each tensor, and then of each script, which is a
 * `std::shared_ptr<torch::jit::Module>*`. */
OVB_API ovb_tap_error* ovb_tap_state_create(void** tensors, int64_t tensor_count, const char* owners_json,
                                            void** modules, int64_t module_count, void** scripts, int64_t script_count,
                                            ovb_tap_state** out);
OVB_API void ovb_tap_state_free(ovb_tap_state* state);
OVB_API int32_t ovb_tap_state_holds(const ovb_tap_state* state);

/* A new handle to one of the state's tensors, which outlives TorchSharp's own. */
OVB_API ovb_tap_error* ovb_tap_state_tensor(const ovb_tap_state* state, int64_t position, void** tensor);

/* ---- Replays ---- */

typedef struct ovb_tap_programs ovb_tap_programs; /* The captured tensors and loaded plans of one function. */

typedef enum ovb_tap_verdict {
  OVB_TAP_VERDICT_DONE = 0,
  OVB_TAP_VERDICT_TRACE = 1,
  OVB_TAP_VERDICT_EAGER = 2,
  OVB_TAP_VERDICT_RETREAT = 3,
  OVB_TAP_VERDICT_STATE_CHANGED = 4
} ovb_tap_verdict;

typedef struct ovb_tap_call {
  int64_t context; /* Stands for the managed state and arguments. The tap adds what libtorch knows. */
  int64_t newest;  /* The caller cannot rebuild the results of later tickets. */
  void** inputs;
  int64_t input_count;
  void** outputs; /* Room for the outputs of any ticket. The caller owns those that are filled in. */
  int64_t verdict;
  int64_t ticket;
  void* gradient; /* If not NULL, the outputs' autograd node, for ovb_tap_gradient_bind. */
} ovb_tap_call;

OVB_API ovb_tap_error* ovb_tap_programs_create(ovb_tap_programs** out);
OVB_API void ovb_tap_programs_free(ovb_tap_programs* programs);
OVB_API ovb_tap_error* ovb_tap_programs_keep(ovb_tap_programs* programs, const int64_t* tickets, int64_t count);

/* Drops a state, which never holds again, and all that was traced under it, in the core too. */
OVB_API ovb_tap_error* ovb_tap_programs_drop(ovb_tap_programs* programs, ovb_function* function, ovb_tap_state* state);

/* Checks the state, selects, and serves the call if a plan can. */
OVB_API ovb_tap_error* ovb_tap_replay(ovb_tap_programs* programs, ovb_function* function, const ovb_tap_state* state,
                                      ovb_tap_call* call);

/* Tells an autograd node how to run its call again, eagerly:
 *   char* recompute(void* target, const char* cause, void** inputs, void** outputs);
 *     Takes the inputs. `cause` says why a backward pass of the plan did not serve, or is NULL if it has none.
 *     Returns NULL, or the malloc'ed text of an error.
 *   void release(void* target); */
OVB_API void ovb_tap_gradient_bind(void* gradient, void* target, void* recompute, void* release);

/* ---- Traces ---- */

typedef struct ovb_tap_trace ovb_tap_trace; /* Belongs to one thread. */

/* As ovb_trace_begin, or without a function as ovb_trace_begin_side. With "training": true in `json`, backward passes
 * are recorded too. */
OVB_API ovb_tap_error* ovb_tap_trace_begin(ovb_function* function, const ovb_tap_state* state, int64_t context,
                                           const char* json, void** inputs, int64_t count, ovb_tap_trace** out);
OVB_API void ovb_tap_trace_free(ovb_tap_trace* trace);
OVB_API ovb_tap_error* ovb_tap_trace_json(const ovb_tap_trace* trace, char** json);

/* The thread's ops are recorded from start to stop. */
OVB_API ovb_tap_error* ovb_tap_trace_start(ovb_tap_trace* trace);
OVB_API ovb_tap_error* ovb_tap_trace_stop(ovb_tap_trace* trace);

/* Names the module that is running from now on. */
OVB_API ovb_tap_error* ovb_tap_trace_module(ovb_tap_trace* trace, const char* path, const char* class_name);
OVB_API ovb_tap_error* ovb_tap_trace_abandon(ovb_tap_trace* trace, const char* json);

/* `json` is that of ovb_trace_finish, without "watched". `rebinds` says that some outputs are stored in fields. */
OVB_API ovb_tap_error* ovb_tap_trace_finish(ovb_tap_trace* trace, const char* json, void** outputs, int64_t count,
                                            int32_t rebinds);

/* Does what loss.backward() does, in a way that a replay repeats. Only for a trace that began with "training". */
OVB_API ovb_tap_error* ovb_tap_trace_backward(ovb_tap_trace* trace, void* loss);

/* Takes back the call's writes to tensors and its draws from generators. */
OVB_API ovb_tap_error* ovb_tap_trace_undo(ovb_tap_trace* trace);

/* Submits and verifies the trace, and keeps its tensors in `programs`. The verdict is DONE or RETREAT. */
OVB_API ovb_tap_error* ovb_tap_trace_submit(ovb_tap_trace* trace, ovb_tap_trace** side_traces, int64_t count,
                                            ovb_function* function, ovb_tap_programs* programs, int64_t* verdict);
OVB_API ovb_tap_error* ovb_tap_trace_export(ovb_tap_trace* trace, ovb_tap_trace** side_traces, int64_t count,
                                            const char* path, ovb_draft** out);

/* ---- TorchScript ---- */

typedef struct ovb_tap_script ovb_tap_script; /* Belongs to one thread. */

/* libtorch's tracer records the thread from begin to finish, which writes the draft. `trace` is the exported one, and
 * `names_json` has the key of each weight. */
OVB_API ovb_tap_error* ovb_tap_script_begin(ovb_draft* draft, const ovb_tap_trace* trace, const char* names_json,
                                            void** weights, int64_t weight_count, void** inputs, int64_t input_count,
                                            ovb_tap_script** out);
OVB_API ovb_tap_error* ovb_tap_script_finish(ovb_tap_script* script, void** outputs, int64_t count);
OVB_API void ovb_tap_script_free(ovb_tap_script* script);

/* Runs what was written on the inputs of a trace, and compares the results. */
OVB_API ovb_tap_error* ovb_tap_script_check(ovb_tap_script* script, const ovb_tap_trace* trace);

/* ---- The update of a step ---- */

typedef struct ovb_tap_update {
  ovb_update settings; /* Without its count and its arrays, for which these tensors stand. */
  void* weight;
  void* average;
  void* squares;
  void* largest_squares;
  int64_t state_count; /* How many of those three the rule needs. */
  int64_t has_gradient;
} ovb_tap_update;

/* Around a backward pass, these two do what zeroing the gradients before it would, without the work. The first drops
 * them, and the second gives zeros to the weights that had one and got none. Both set `has_gradient`. */
OVB_API ovb_tap_error* ovb_tap_drop_gradients(ovb_tap_update* updates, int64_t count);
OVB_API ovb_tap_error* ovb_tap_fill_gradients(ovb_tap_update* updates, int64_t count);

/* As ovb_update_weights, on the weights that have gradients. If a tensor is missing or is not dense float32, it changes
 * nothing and *done is 0. */
OVB_API ovb_tap_error* ovb_tap_update_weights(const ovb_tap_update* updates, int64_t count, double max_norm,
                                              double* norm, int32_t* done);

/* ---- Data-parallel training ---- */

typedef struct ovb_tap_workers ovb_tap_workers;

/* Waits for all workers. `json` is {"rank", "size", "address", "port", "milliseconds", "name", "local", "interface",
 * "listener"}. `name` tells groups apart that share a meeting point. `local` says that all workers are on this machine.
 * `interface` is a network interface or null. `listener` is null, or the bound socket on which this worker is to host
 * the meeting point, which it then owns. */
OVB_API ovb_tap_error* ovb_tap_workers_join(const char* json, ovb_tap_workers** out);
OVB_API void ovb_tap_workers_free(ovb_tap_workers* workers);

/* These work in place. A broadcast is from rank 0. */
OVB_API ovb_tap_error* ovb_tap_workers_broadcast(ovb_tap_workers* workers, void** tensors, int64_t count);
OVB_API ovb_tap_error* ovb_tap_workers_average(ovb_tap_workers* workers, void** tensors, int64_t count);
OVB_API ovb_tap_error* ovb_tap_workers_average_gradients(ovb_tap_workers* workers, void** weights, int64_t count);
OVB_API ovb_tap_error* ovb_tap_workers_barrier(ovb_tap_workers* workers);

#ifdef __cplusplus
}
#endif

#endif

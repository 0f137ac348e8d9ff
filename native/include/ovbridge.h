/* The C ABI of the ovbridge core. The Python and C# bindings are generated from this file.
 *
 * A fallible call returns NULL, or an error that the caller frees. No exception crosses the ABI. Text is UTF-8.
 * Every *_free accepts NULL. docs/host-protocol.md describes the JSON documents and the order of the calls. */
#ifndef OVBRIDGE_H
#define OVBRIDGE_H

#include "ovbridge_types.h"

#ifdef _WIN32
#define OVB_API __declspec(dllexport)
#else
#define OVB_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors and text ---- */

typedef struct ovb_error ovb_error;

OVB_API int32_t ovb_error_code(const ovb_error* error);
OVB_API const char* ovb_error_message(const ovb_error* error); /* Lives as long as the error. */
OVB_API void ovb_error_free(ovb_error* error);

/* Frees what a call returned through a `char**`. */
OVB_API void ovb_text_free(char* text);

/* ---- Guards ---- */

/* A hash of the tensor's type, sizes and values, to tell whether a weight has really changed. */
OVB_API ovb_error* ovb_tensor_digest(const ovb_tensor* tensor, uint64_t* out);

/* A host marks a c10::StorageImpl, whose memory is at `data`, as copy-on-write only between these two calls. They make
 * it safe for any number of threads to place and to clear such marks. */
OVB_API ovb_error* ovb_marking_begin(void* storage, void* data);
OVB_API ovb_error* ovb_marking_end(void* storage);

/* Whether 64-bit words still hold their values. `table` is a count, and then an address and a value for each. They are
 * read in order up to the first that differs, so a word may lie in memory that only those before it prove to exist. */
OVB_API int32_t ovb_words_hold(const uint64_t* table);

/* ---- The process ---- */

OVB_API const char* ovb_version(void);

/* Adds a folder in which to look for OpenVINO. It has no effect once OpenVINO is loaded. */
OVB_API ovb_error* ovb_add_library_folder(const char* folder);

/* A JSON array of OpenVINO's device names. */
OVB_API ovb_error* ovb_devices(char** json);

/* {"version", "path", "devices": [{"name", "hardware", "capabilities"}]}: the OpenVINO that is in use. */
OVB_API ovb_error* ovb_openvino_json(char** json);

/* A JSON array of the names of the options. */
OVB_API ovb_error* ovb_option_names(char** json);

/* Sets the process-wide defaults of the options in a JSON object. A null value restores the built-in default. */
OVB_API ovb_error* ovb_configure(const char* options_json);

/* Limits the threads of what is compiled later, for a framework that is not libtorch. 0 is no limit. */
OVB_API void ovb_limit_threads(int64_t count);

/* `check` is an `int32_t (*)(void)`, or NULL. This thread's calls ask it while they compile or run a model for long.
 * Once it gives other than 0, the call fails with OVB_CODE_ENVIRONMENT, and all stays usable. */
OVB_API void ovb_set_interrupt_check(void* check);

/* ---- The log ---- */

/* Points to a number that is not zero while some thread has messages. It lives as long as the process. */
OVB_API const int32_t* ovb_log_waiting(void);

/* [{"level", "text"}]: what this thread's calls have had to say. A level is "debug", "info" or "warning". */
OVB_API ovb_error* ovb_log_take(char** json);

/* ---- Reports ---- */

typedef struct ovb_report ovb_report;

/* Starts a report on every function in the process. It collects until it is stopped or freed. */
OVB_API ovb_error* ovb_report_start(ovb_report** out);
OVB_API void ovb_report_stop(ovb_report* report);
OVB_API void ovb_report_free(ovb_report* report);

/* From now on, this handle gives the report as it is at present. */
OVB_API ovb_error* ovb_report_freeze(ovb_report* report);

/* The forms of docs/reports.md. A file takes the one that its extension names: .json, .txt or .html. */
OVB_API ovb_error* ovb_report_json(const ovb_report* report, char** json);
OVB_API ovb_error* ovb_report_table(const ovb_report* report, char** text);
OVB_API ovb_error* ovb_report_html(const ovb_report* report, char** text);
OVB_API ovb_error* ovb_report_save(const ovb_report* report, const char* path);

/* ---- Compiled functions ---- */

typedef struct ovb_function ovb_function; /* The traces and plans of one callable. Safe to share between threads. */
typedef struct ovb_trace ovb_trace;       /* One eager call, as it is recorded. Belongs to one thread. */
typedef struct ovb_plan ovb_plan;         /* An immutable program. Safe to share between threads. */

/* `module_path` is empty at the root. A child compiled in `parent`'s place takes its options and reports to it. */
OVB_API ovb_error* ovb_function_create(const char* options_json, const char* module_path, const ovb_function* parent,
                                       ovb_function** out);
OVB_API void ovb_function_free(ovb_function* function);

/* Points to a number that is zero while the option `enabled` is off. It lives as long as the process. */
OVB_API const int32_t* ovb_function_enabled(const ovb_function* function);

typedef enum ovb_turn {
  OVB_TURN_COMPILED = 0,       /* Serve the call as ovb_function_select says. */
  OVB_TURN_EAGER = 1,          /* Run the callable eagerly, and check nothing. */
  OVB_TURN_TIMED_COMPILED = 2, /* Likewise, and tell ovb_function_timed how long all of that took. */
  OVB_TURN_TIMED_EAGER = 3
} ovb_turn;

/* Whether calls go wherever they are fastest. If not, every turn is OVB_TURN_COMPILED, and a host need not ask. */
OVB_API int32_t ovb_function_races(const ovb_function* function);

/* The ovb_turn of a call whose tensors have so many `elements` in all, and whose grad mode is `gradients`. */
OVB_API int32_t ovb_function_turn(ovb_function* function, int64_t elements, int32_t gradients);
OVB_API ovb_error* ovb_function_timed(ovb_function* function, int64_t elements, int32_t gradients, int32_t turn,
                                      double seconds);

/* Chooses how to serve a call. `context` stands for all that is not a tensor, and is the host's to assign.
 * `attempt` counts the plans that have failed a check in this call. */
OVB_API ovb_error* ovb_function_select(ovb_function* function, int64_t context, const ovb_tensor* inputs, int64_t count,
                                       int64_t attempt, ovb_decision* out);

/* Hands in a finished trace, with the finished side traces that it asked for. Decides VERIFY, RETREAT or DONE. */
OVB_API ovb_error* ovb_function_submit(ovb_function* function, ovb_trace* trace, ovb_trace** side_traces, int64_t count,
                                       ovb_decision* out);

/* Compares the slots that the plan lists under "verify" with what the trace computed. If the steps could not be run,
 * `failure` says why; else it is NULL. Decides VERIFY (of an amended plan), RETREAT or DONE. */
OVB_API ovb_error* ovb_function_verify(ovb_function* function, ovb_trace* trace, const ovb_tensor* results,
                                       int64_t count, const char* failure, ovb_decision* out);

/* The plan for a ticket. *out is NULL if it has been dropped. */
OVB_API ovb_error* ovb_function_plan(ovb_function* function, int64_t ticket, ovb_plan** out);

/* {"tickets": [...], "warning": text or null}: the tickets still in use, and the model's one warning when it is due. */
OVB_API ovb_error* ovb_function_poll(ovb_function* function, char** json);

/* Drops the traces and plans of a context. Once its weights keep changing, they are no longer folded. */
OVB_API ovb_error* ovb_function_drop(ovb_function* function, int64_t context, int32_t weights_changed);

/* Reports {"op", "module", "cause", "remedy"}: something that the host itself decided to run in the framework.
 * Fails with OVB_CODE_UNSUPPORTED when fallback is off. */
OVB_API ovb_error* ovb_function_fall_back(ovb_function* function, const char* json);

/* The function's report, which includes its children's and stays up to date. */
OVB_API ovb_error* ovb_function_report(const ovb_function* function, ovb_report** out);

/* ---- Calibration ---- */

typedef struct ovb_calibration ovb_calibration; /* Belongs to one thread. */

typedef enum ovb_sample_use {
  OVB_SAMPLE_USE_RUN = 0,   /* Run it. */
  OVB_SAMPLE_USE_KEEP = 1,  /* Run it, and keep it. */
  OVB_SAMPLE_USE_ENOUGH = 2 /* Offer no more. */
} ovb_sample_use;

/* Whether a host that has calibration data should calibrate before the function's next call. */
OVB_API int32_t ovb_function_wants_calibration(const ovb_function* function);

/* Has the function's later plans follow a finished calibration. NULL says that the data is used up. */
OVB_API ovb_error* ovb_function_adopt(ovb_function* function, const ovb_calibration* calibration);

/* `rehearsal` is a new function of the same model and options, through which the host runs the samples. */
OVB_API ovb_error* ovb_calibration_begin(ovb_function* rehearsal, ovb_calibration** out);
OVB_API void ovb_calibration_free(ovb_calibration* calibration);

/* The tensors of each sample in turn, starting with those of the call that is waiting. Gives an ovb_sample_use. */
OVB_API ovb_error* ovb_calibration_offer(ovb_calibration* calibration, const ovb_tensor* inputs, int64_t count,
                                         int64_t* use);

/* After each run of a sample, the tensors of its result, and the user's measure of its error or NULL.
 * If *again is set, the sample has to run once more. */
OVB_API ovb_error* ovb_calibration_take(ovb_calibration* calibration, const ovb_tensor* outputs, int64_t count,
                                        const double* metric, int32_t* again);

/* Once the samples have been offered: which of the kept ones to run next, or -1 when the calibration has finished. */
OVB_API ovb_error* ovb_calibration_next(ovb_calibration* calibration, int64_t* kept);

/* "stage: details", to show to the user. */
OVB_API ovb_error* ovb_calibration_progress(ovb_calibration* calibration, char** text);

/* ---- Traces ---- */

/* *out is NULL while another thread traces this function: run eagerly. */
OVB_API ovb_error* ovb_trace_begin(ovb_function* function, int64_t context, const char* json, const ovb_tensor* inputs,
                                   int64_t count, ovb_trace** out);
/* A side trace is a run without effects, at symbolic sizes or at probe sizes. */
OVB_API ovb_error* ovb_trace_begin_side(const char* json, const ovb_tensor* inputs, int64_t count, ovb_trace** out);
OVB_API void ovb_trace_free(ovb_trace* trace);

/* {"ticket", "dynamic", "probes"}: the trace's ticket, and the side traces that it asks for. */
OVB_API ovb_error* ovb_trace_json(const ovb_trace* trace, char** json);

/* Whether the lowering table has a row for an op, such as "aten::relu_". */
OVB_API int32_t ovb_has_lowering(const char* op);

/* Before and after each op. Ops recorded in between are its decomposition. */
OVB_API ovb_error* ovb_trace_call(ovb_trace* trace, const char* json, const ovb_tensor* tensors, int64_t count,
                                  ovb_needs* needs);
OVB_API ovb_error* ovb_trace_return(ovb_trace* trace, const char* json, const ovb_tensor* tensors, int64_t count);

/* The host's code has read this tensor's values without the dispatcher. */
OVB_API ovb_error* ovb_trace_read(ovb_trace* trace, const char* json, const ovb_tensor* tensor, ovb_needs* needs);

/* {"op", "module", "cause", "remedy"}: the call did something that no replay can do. Later ops are ignored. */
OVB_API ovb_error* ovb_trace_abandon(ovb_trace* trace, const char* json);

/* The outputs must stay alive and unchanged until the trace has been submitted and verified, or exported. */
OVB_API ovb_error* ovb_trace_outputs(ovb_trace* trace, const ovb_tensor* outputs, int64_t count, ovb_needs* needs);

/* `externals` are the inputs, then the captured tensors, as they are now. The same lifetime rule holds for them. */
OVB_API ovb_error* ovb_trace_finish(ovb_trace* trace, const char* json, const ovb_tensor* externals, int64_t count);

/* ---- Exports ---- */

typedef struct ovb_draft ovb_draft; /* A model file under a temporary name. Freeing it unpublished removes it. */

/* Drafts a finished trace as a model file, and checks it on `inputs`, the examples as they were before the call. */
OVB_API ovb_error* ovb_trace_export(ovb_trace* trace, ovb_trace** side_traces, int64_t side_count,
                                    const ovb_tensor* inputs, int64_t count, const char* path, ovb_draft** out);
OVB_API void ovb_draft_free(ovb_draft* draft);

OVB_API const char* ovb_draft_path(const ovb_draft* draft); /* Lives as long as the draft. */
OVB_API ovb_error* ovb_draft_json(const ovb_draft* draft, char** json);

/* The contents of a .pt file, which only the host can make. */
OVB_API ovb_error* ovb_draft_write(ovb_draft* draft, const void* data, int64_t size);

/* Compares the results that the host got from the draft, in the runtime that it names, with the trace's outputs. */
OVB_API ovb_error* ovb_draft_check(const ovb_draft* draft, ovb_trace* trace, const char* runner,
                                   const ovb_tensor* results, int64_t count);
OVB_API ovb_error* ovb_draft_publish(ovb_draft* draft);

/* ---- Plans ---- */

OVB_API void ovb_plan_free(ovb_plan* plan);
OVB_API ovb_error* ovb_plan_json(const ovb_plan* plan, char** json);

/* Works out the plan's "size_count" run-time sizes from the call's inputs. Together they are the call's state. */
OVB_API ovb_error* ovb_plan_sizes(const ovb_plan* plan, const ovb_tensor* inputs, int64_t count, int64_t* sizes);

/* Runs one "core" step on its inputs, which may have any strides, followed by its outputs. */
OVB_API ovb_error* ovb_plan_step(const ovb_plan* plan, int64_t step, const int64_t* sizes, const ovb_tensor* tensors,
                                 int64_t count);

/* Runs the only step of a "direct" plan on bare addresses: its inputs, laid out as traced, then its outputs. */
OVB_API ovb_error* ovb_plan_run(const ovb_plan* plan, void** data);

/* ---- Training ---- */

/* After ovb_trace_outputs, these bracket the ops of one backward pass. `seeds` are new tensors that stand for the
 * gradients of outputs. In between, ovb_trace_call fails with OVB_CODE_UNSUPPORTED for an op that must not be run. */
OVB_API ovb_error* ovb_trace_backward(ovb_trace* trace, const ovb_tensor* seeds, int64_t count);
/* The gradients must stay alive and unchanged for as long as the outputs. */
OVB_API ovb_error* ovb_trace_gradients(ovb_trace* trace, const ovb_tensor* gradients, int64_t count, ovb_needs* needs);

/* The plan of a backward pass. Its externals are the slots that `plan` lists under "saved", followed by the seeds. */
OVB_API ovb_error* ovb_plan_backward(const ovb_plan* plan, int64_t pass, ovb_plan** out);

typedef enum ovb_rule { OVB_RULE_SGD = 0, OVB_RULE_NESTEROV = 1, OVB_RULE_ADAM = 2, OVB_RULE_ADAMW = 3 } ovb_rule;

/* One step of one weight, as torch.optim defines it. The arrays are dense, laid out alike, and share no memory. */
typedef struct ovb_update {
  int64_t rule;
  int64_t maximize;
  double learning_rate;
  double weight_decay;
  double momentum;  /* Adam's beta1. */
  double dampening; /* Only SGD has it. */
  double beta2;
  double epsilon;

  int64_t count;
  float* weight;
  float* gradient;        /* Clipping scales it in place. */
  float* average;         /* Adam's first moment; SGD's momentum buffer, or NULL without momentum. */
  float* squares;         /* Adam's second moment. */
  float* largest_squares; /* AMSGrad's, or NULL. */
  float* counter;         /* Adam's count of earlier steps, which this call raises; or NULL, */
  int64_t step;           /* and then this is the number of this step, from 1. */
} ovb_update;

/* Updates the weights and their state in place, on at most `threads` threads. Unless `max_norm` is negative, it first
 * clips the gradients to that joint L2 norm, and puts their earlier norm in *norm, which may be NULL. */
OVB_API ovb_error* ovb_update_weights(const ovb_update* updates, int64_t count, double max_norm, int64_t threads,
                                      double* norm);

/* ---- Model files ---- */

typedef struct ovb_model ovb_model;     /* Safe to share between threads. */
typedef struct ovb_results ovb_results; /* The outputs of one run, owned by the core. */

/* Loads a .xml, .onnx or .blob file. `options_json` is an object such as {"device": "GPU"}, or empty for none. */
OVB_API ovb_error* ovb_model_load(const char* path, const char* options_json, ovb_model** out);
OVB_API void ovb_model_free(ovb_model* model);

typedef struct ovb_bytes ovb_bytes;

/* The model as `size` bytes at `data`, which live as long as *out. Unpacking them needs no file, and keeps no pointer.
 */
OVB_API ovb_error* ovb_model_pack(const ovb_model* model, void** data, int64_t* size, ovb_bytes** out);
OVB_API void ovb_bytes_free(ovb_bytes* bytes);
OVB_API ovb_error* ovb_model_unpack(const void* data, int64_t size, const char* options_json, ovb_model** out);

/* {"inputs": [...], "outputs": [...], "metadata": {name: text}}. An input or an output is {"name", "dtype", "sizes"}.
 * A size that varies is -1. An input also has the limits that a run enforces: "values", as [low, high] with null for
 * no bound, and "varying", a list of {"dim", "low", "high", "symbol"}. Sizes with one symbol must be equal. */
OVB_API ovb_error* ovb_model_json(const ovb_model* model, char** json);

/* The text that was exported under this name, or NULL if there is none. It lives as long as the model. */
OVB_API const char* ovb_model_metadata(const ovb_model* model, const char* name);

/* Runs into outputs that the caller has allocated, in row-major order. */
OVB_API ovb_error* ovb_model_run(const ovb_model* model, const ovb_tensor* inputs, int64_t input_count,
                                 const ovb_tensor* outputs, int64_t output_count);

/* Runs a model whose output sizes vary. `outputs` is filled in, and points into *out. */
OVB_API ovb_error* ovb_model_run_sized(const ovb_model* model, const ovb_tensor* inputs, int64_t input_count,
                                       ovb_tensor* outputs, int64_t output_count, ovb_results** out);
OVB_API void ovb_results_free(ovb_results* results);

#ifdef __cplusplus
}
#endif

#endif

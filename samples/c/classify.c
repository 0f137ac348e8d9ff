/* Runs a model with one float32 input of sizes [1, N] and one output, and prints the scores.
 *
 *   classify model.xml 0.5 -1 2 0.25 */
#include <ovbridge.h>
#include <stdio.h>
#include <stdlib.h>

static int failed(ovb_error* error) {
  if (error == NULL) return 0;
  fprintf(stderr, "%s\n", ovb_error_message(error));
  ovb_error_free(error);
  return 1;
}

static int print_scores(const ovb_model* model, float* features, int64_t count) {
  const ovb_tensor input = {
      .data = features, .dtype = OVB_DTYPE_FLOAT32, .rank = 2, .sizes = {1, count}, .strides = {count, 1}};
  ovb_tensor output;
  ovb_results* results; /* Owns the memory of `output`. ovb_model_run writes into the caller's instead. */
  if (failed(ovb_model_run_sized(model, &input, 1, &output, 1, &results))) return 1;

  const int fits = output.dtype == OVB_DTYPE_FLOAT32 && output.rank == 2 && output.sizes[0] == 1;
  if (!fits) fprintf(stderr, "Expected one row of float32 scores, but the model gives something else.\n");
  for (int64_t i = 0; fits && i < output.sizes[1]; ++i) printf("%.9g\n", ((const float*)output.data)[i]);
  ovb_results_free(results);
  return !fits;
}

int main(int argc, char** argv) {
  if (argc < 3) {
    fprintf(stderr, "Usage: classify MODEL FEATURE...\n");
    return 2;
  }
  const int count = argc - 2;
  float* features = malloc(count * sizeof(float));
  if (features == NULL) return 1;
  for (int i = 0; i < count; ++i) {
    char* end;
    features[i] = strtof(argv[i + 2], &end);
    if (end == argv[i + 2] || *end != '\0') {
      fprintf(stderr, "Expected a number, but found `%s`.\n", argv[i + 2]);
      free(features);
      return 2;
    }
  }

  ovb_model* model;
  const int status =
      failed(ovb_model_load(argv[1], "{\"device\": \"CPU\"}", &model)) || print_scores(model, features, count);
  ovb_model_free(model);
  free(features);
  return status;
}

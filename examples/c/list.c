// Lists a model's metadata and tensors, and reads each floating or quantized tensor as F32.

#include <inttypes.h>
#include <string.h>

#include "common.h"

// Text from a file may hold NUL bytes, and escape sequences that a terminal would obey.
static void show(anyweights_string text) {
  for (size_t i = 0; i < text.size; ++i) {
    const unsigned char byte = (unsigned char)text.data[i];
    putchar(byte < ' ' ? '?' : byte);
  }
}

static void show_largest(const anyweights_tensor* tensor) {
  const size_t count = (size_t)anyweights_tensor_element_count(tensor);
  float* values = calloc(count, sizeof(float));
  if (values == NULL && count > 0) {
    fputs("error: out of memory.\n", stderr);
    exit(2);
  }
  anyweights_error* error =
      anyweights_tensor_read_as(tensor, "F32", NULL, values, count * sizeof(float), NULL);
  const char* code = anyweights_error_code(error).data;
  if (strcmp(code, "not_cast") == 0 || strcmp(code, "scales_not_applied") == 0) {
    anyweights_error_free(error);  // Integers, or codes that stand for other numbers.
  } else {
    check(error);
    float largest = 0;
    for (size_t i = 0; i < count; ++i) {
      const float magnitude = values[i] < 0 ? -values[i] : values[i];
      if (magnitude > largest) largest = magnitude;
    }
    printf(" largest %g", (double)largest);
  }
  free(values);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: list MODEL\n", stderr);
    return 2;
  }
  anyweights_model* model;
  check(anyweights_open(argv[1], NULL, &model));
  show_notes(anyweights_model_notes(model));

  for (size_t i = 0; i < anyweights_model_metadata_count(model); ++i) {
    anyweights_metadata_entry entry;
    check(anyweights_model_metadata(model, i, &entry));
    show(entry.key);
    fputs(" = ", stdout);
    show(entry.text);
    putchar('\n');
  }
  for (size_t i = 0; i < anyweights_model_tensor_count(model); ++i) {
    anyweights_tensor* tensor;
    check(anyweights_model_tensor(model, i, &tensor));
    show(anyweights_tensor_name(tensor));
    printf(" %s [", anyweights_tensor_dtype(tensor).data);
    for (size_t axis = 0; axis < anyweights_tensor_rank(tensor); ++axis) {
      printf("%s%" PRIu64, axis > 0 ? ", " : "", anyweights_tensor_shape(tensor)[axis]);
    }
    putchar(']');
    if (anyweights_tensor_has_values(tensor)) show_largest(tensor);
    putchar('\n');
    anyweights_tensor_free(tensor);
  }
  anyweights_model_free(model);
  return 0;
}

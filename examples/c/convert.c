// Converts a model, shows its progress, and stops cleanly on Ctrl-C.

#include <inttypes.h>
#include <signal.h>
#include <string.h>

#include "common.h"

static volatile sig_atomic_t is_interrupted = 0;

static void interrupt(int number) {
  (void)number;
  is_interrupted = 1;
}

static bool show_progress(void* stream, uint64_t done, uint64_t total) {
  if (total > 0) fprintf(stream, "%3.0f%%\r", 100.0 * (double)done / (double)total);
  return !is_interrupted;
}

int main(int argc, char** argv) {
  if (argc < 3) {
    fputs("usage: convert IN OUT [OPTION[=VALUE]]...\n", stderr);
    return 2;
  }
  anyweights_options* options;
  check(anyweights_options_new(&options));
  for (int i = 3; i < argc; ++i) {
    char* value = strchr(argv[i], '=');
    if (value != NULL) *value++ = '\0';
    check(anyweights_options_set(options, argv[i], value));
  }
  check(anyweights_options_set_progress(options, show_progress, stderr));
  signal(SIGINT, interrupt);

  anyweights_report* report;
  check(anyweights_convert(argv[1], argv[2], options, &report));
  show_notes(anyweights_report_notes(report));
  for (size_t i = 0; i < anyweights_report_file_count(report); ++i) {
    anyweights_written_file file;
    check(anyweights_report_file(report, i, &file));
    fprintf(stderr, "wrote %s, %" PRIu64 " bytes\n", file.path.data, file.bytes);
  }
  anyweights_report_free(report);
  anyweights_options_free(options);
  return 0;
}

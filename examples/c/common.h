// How both examples show errors and notes.
#ifndef COMMON_H
#define COMMON_H

#include <anyweights/c.h>
#include <stdio.h>
#include <stdlib.h>

// Ends the program if there is an error.
static inline void check(anyweights_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "error: %s\n", anyweights_error_message(error).data);
  const anyweights_string hint = anyweights_error_hint(error);
  if (hint.size > 0) fprintf(stderr, "hint: %s\n", hint.data);
  anyweights_error_free(error);
  exit(2);
}

static inline void show_notes(const anyweights_notes* notes) {
  for (size_t i = 0; i < anyweights_notes_count(notes); ++i) {
    anyweights_note note;
    check(anyweights_notes_get(notes, i, &note));
    fprintf(stderr, "%s: %s\n", note.is_loss ? "warning" : "note", note.text.data);
  }
}

#endif

// The C API, in C99. Link to libanyweights-c. anyweights.h does not include this.
//
// Errors. A function that can fail returns an `anyweights_error*`: NULL on success, and else yours
// to free. After a failure its outputs are NULL or zero, and a buffer that it was to fill holds
// anything. No C++ exception leaves the library. Do not longjmp out of a call, or end its thread.
//
// NULL. It is an error unless a comment allows it. `options` may always be NULL, for the defaults,
// and so may an array of no items. The functions that return no error take a NULL handle: those
// that free do nothing, and the others give zero, false, NULL or an empty string.
//
// Ownership. A handle that comes as `T**` is yours, to free with its own function. Handles may be
// freed in any order. A `const` pointer or an `anyweights_string` that you are given belongs to the
// handle that it came from, and lasts until that is changed or freed. The library keeps no pointer
// of yours after a call unless a comment says so.
//
// Threads. Any number of threads may use one handle through `const` pointers. A function that takes
// a pointer without `const` needs the handle to itself. A handle may move between threads.
//
// Stability. While the library's name ends in .so.1, functions, options and enumerators are only
// added, and no struct below changes. Be ready for enumerators and dtypes that you do not know.
#ifndef ANYWEIGHTS_C_H
#define ANYWEIGHTS_C_H

// NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define ANYWEIGHTS_API __attribute__((visibility("default")))
#define ANYWEIGHTS_FALLIBLE ANYWEIGHTS_API __attribute__((warn_unused_result))
#else
#define ANYWEIGHTS_API
#define ANYWEIGHTS_FALLIBLE
#endif

#ifdef __cplusplus
extern "C" {
#endif

// Strings

/// Text that may hold NUL bytes, and need not be UTF-8, as any text from a file. In those that the
/// library gives, `data` is not NULL and `data[size]` is a NUL. Yours need no such end.
typedef struct anyweights_string {
  const char* data;
  size_t size;
} anyweights_string;

/// Points at `text`, up to its NUL.
ANYWEIGHTS_API anyweights_string anyweights_string_of(const char* text);

/// The release, such as "0.1.0". It lasts for ever.
ANYWEIGHTS_API const char* anyweights_version(void);

// Errors and notes

typedef struct anyweights_error anyweights_error;

/// The kinds of error.
enum {
  ANYWEIGHTS_OK = 0,                 ///< The kind of NULL.
  ANYWEIGHTS_ERROR_CORRUPT = 1,      ///< The file breaks its format, or fails a checksum.
  ANYWEIGHTS_ERROR_UNSUPPORTED = 2,  ///< The file may be fine, but the library cannot do that.
  ANYWEIGHTS_ERROR_LIMIT = 3,        ///< The file asks for more than the option "limit" allows.
  ANYWEIGHTS_ERROR_IO = 4,           ///< The operating system or a server refused.
  ANYWEIGHTS_ERROR_USAGE = 5,        ///< The arguments make no sense.
  ANYWEIGHTS_ERROR_CANCELLED = 6,    ///< You stopped the work.
  ANYWEIGHTS_ERROR_MEMORY = 7,       ///< Memory ran out.
  ANYWEIGHTS_ERROR_INTERNAL = 8      ///< Any other exception, such as one from a callback.
};

ANYWEIGHTS_API int32_t anyweights_error_kind(const anyweights_error* error);
/// For programs: tells errors of one kind apart, as "already_exists" or "cut_short" does.
ANYWEIGHTS_API anyweights_string anyweights_error_code(const anyweights_error* error);
/// For people: the file and the cause.
ANYWEIGHTS_API anyweights_string anyweights_error_message(const anyweights_error* error);
/// For people: the way out. May be empty.
ANYWEIGHTS_API anyweights_string anyweights_error_hint(const anyweights_error* error);
/// An `errno` value if the operating system refused, and else 0.
ANYWEIGHTS_API int32_t anyweights_error_errno(const anyweights_error* error);
ANYWEIGHTS_API void anyweights_error_free(anyweights_error* error);

/// Something that a user should be told, short of an error.
typedef struct anyweights_note {
  anyweights_string code;  ///< For programs, such as "metadata_left_out". It does not change.
  anyweights_string text;  ///< For people.
  bool is_loss;            ///< Something of the input is not in the result.
} anyweights_note;

/// A list of notes. It belongs to a model or a report.
typedef struct anyweights_notes anyweights_notes;

ANYWEIGHTS_API size_t anyweights_notes_count(const anyweights_notes* notes);
ANYWEIGHTS_API bool anyweights_notes_have_loss(const anyweights_notes* notes);
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_notes_get(const anyweights_notes* notes,
                                                           size_t index, anyweights_note* note);

// Options, progress and cancellation

/// How a call is to run. It may serve many calls, and nothing refers to it once they return.
typedef struct anyweights_options anyweights_options;

ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_options_new(anyweights_options** options);
ANYWEIGHTS_API void anyweights_options_free(anyweights_options* options);

/// Sets a flag of the command line, named with no leading dashes, or adds to one that repeats:
/// "dtype" to "bf16". `value` must be NULL for a switch, such as "force", and for no other. After
/// an error the options are as they were.
///
/// Every call takes "threads", for any work on values, and its comment names any others. One that
/// it does not take fails the call, with the code "option_does_not_apply".
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_options_set(anyweights_options* options,
                                                             const char* name, const char* value);

/// Is called as a call starts and then many times a second, on the calling thread only. It gets
/// counts of bytes, which start again for each pass of a job. `total` is 0 while it is not known.
/// Return false to cancel. Of this library, it may call only `anyweights_cancel`.
typedef bool (*anyweights_progress)(void* context, uint64_t done, uint64_t total);

/// The options keep both pointers. Either may be NULL.
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_options_set_progress(anyweights_options* options,
                                                                      anyweights_progress progress,
                                                                      void* context);

/// A way to stop calls from another thread, with no callback.
typedef struct anyweights_cancellation anyweights_cancellation;

ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_cancellation_new(
    anyweights_cancellation** cancellation);
ANYWEIGHTS_API void anyweights_cancellation_free(anyweights_cancellation* cancellation);

/// The options share its state, so it may be freed before them. NULL takes it out again.
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_options_set_cancellation(
    anyweights_options* options, const anyweights_cancellation* cancellation);

/// Makes the calls that have it in their options fail, now and from now on. It does not wait for
/// them, and is safe in a signal handler. Models and tensors stay usable.
ANYWEIGHTS_API void anyweights_cancel(const anyweights_cancellation* cancellation);

// Tensors

/// A name, a dtype, a shape, and values that are read on demand. They are dense, row-major and
/// little-endian, however the file stores them. A tensor never changes, and keeps its file open.
typedef struct anyweights_tensor anyweights_tensor;

/// Memory that holds a tensor or a file. It is yours to write to, which changes no file.
typedef struct anyweights_buffer anyweights_buffer;

/// Elements are stored in blocks: "F32" has 1 in 4 bytes, and "Q4_K" 256 in 144. A `dtype` that you
/// pass may be in any case, or as torch calls it: "BF16", "bf16" or "bfloat16".
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_dtype_block(const char* dtype, uint64_t* elements,
                                                             uint64_t* bytes);

ANYWEIGHTS_API anyweights_string anyweights_tensor_name(const anyweights_tensor* tensor);
/// As safetensors or ggml calls it, such as "BF16" or "Q4_K", or else "UNKNOWN".
ANYWEIGHTS_API anyweights_string anyweights_tensor_dtype(const anyweights_tensor* tensor);
ANYWEIGHTS_API size_t anyweights_tensor_rank(const anyweights_tensor* tensor);
/// `rank` sizes, of which the last varies fastest: the reverse of ggml's. May be NULL for a scalar.
ANYWEIGHTS_API const uint64_t* anyweights_tensor_shape(const anyweights_tensor* tensor);
ANYWEIGHTS_API uint64_t anyweights_tensor_element_count(const anyweights_tensor* tensor);
ANYWEIGHTS_API uint64_t anyweights_tensor_byte_count(const anyweights_tensor* tensor);
/// False for such as a meta tensor. The error from reading it gives the reason.
ANYWEIGHTS_API bool anyweights_tensor_has_values(const anyweights_tensor* tensor);
/// Whether the two are one tensor of a file, under whatever names.
ANYWEIGHTS_API bool anyweights_tensors_are_tied(const anyweights_tensor* a,
                                                const anyweights_tensor* b);
ANYWEIGHTS_API void anyweights_tensor_free(anyweights_tensor* tensor);

/// Reads the tensor on all cores, and compares its checksum if the file has one. `size` must be its
/// byte count.
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_tensor_read(const anyweights_tensor* tensor,
                                                             const anyweights_options* options,
                                                             void* out, size_t size);

/// The same for `count` tensors at once, which keeps all cores busy though each is small.
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_tensors_read(
    const anyweights_tensor* const* tensors, size_t count, const anyweights_options* options,
    void* const* outs, const size_t* sizes);

/// Reads `size` bytes from `offset` of the tensor, and compares no checksum.
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_tensor_read_part(const anyweights_tensor* tensor,
                                                                  uint64_t offset,
                                                                  const anyweights_options* options,
                                                                  void* out, size_t size);

/// What a change of dtype did besides rounding.
typedef struct anyweights_cast_losses {
  uint64_t overflows;   ///< Values that became infinite, NaN or the largest number.
  uint64_t underflows;  ///< Values that became zero.
} anyweights_cast_losses;

/// Dequantizes or casts as it reads: a tensor of a block type or a floating type arrives in the
/// floating `dtype`, rounded as torch rounds. `size` must be its byte count in that type. If
/// `losses` is NULL, an overflow is an error, with the code "values_overflowed".
///
/// Codes whose scales lie in other tensors, as those of FP8 and GPTQ do, are refused. Open their
/// model with "dequantize".
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_tensor_read_as(const anyweights_tensor* tensor,
                                                                const char* dtype,
                                                                const anyweights_options* options,
                                                                void* out, size_t size,
                                                                anyweights_cast_losses* losses);

/// Maps the tensor with no copy if it lies in a local file as it is, and else reads it into new
/// memory. Either is aligned to its elements. A mapping is compared with no checksum, and raises
/// SIGBUS if its file shrinks.
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_tensor_map(const anyweights_tensor* tensor,
                                                            const anyweights_options* options,
                                                            anyweights_buffer** buffer);

/// Fails if the file has a checksum for the tensor, and it does not match.
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_tensor_verify(const anyweights_tensor* tensor,
                                                               const anyweights_options* options);

ANYWEIGHTS_API void* anyweights_buffer_data(const anyweights_buffer* buffer);
ANYWEIGHTS_API size_t anyweights_buffer_size(const anyweights_buffer* buffer);
ANYWEIGHTS_API void anyweights_buffer_free(anyweights_buffer* buffer);

/// `count` indices along one dimension: `start`, `start + step`, and so on. `step` is not 0.
typedef struct anyweights_range {
  uint64_t start;
  uint64_t count;
  int64_t step;
} anyweights_range;

/// A part of the tensor, of the same rank, with nothing read yet. Dimensions past `ranges` are
/// taken whole, and no block may be cut. A checksum covers the whole tensor, so to read no more
/// than the slice, use `anyweights_tensor_read_part`.
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_tensor_slice(const anyweights_tensor* tensor,
                                                              const anyweights_range* ranges,
                                                              size_t count,
                                                              anyweights_tensor** slice);

/// Says that the library has done with memory that you lent it. It is called exactly once, on any
/// thread, even if the call that took it fails.
typedef void (*anyweights_release)(void* context);

/// A tensor with no name, and with a copy of `data`, whose `size` must fit the dtype and the shape.
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_tensor_new(const char* dtype,
                                                            const uint64_t* shape, size_t rank,
                                                            const void* data, size_t size,
                                                            anyweights_tensor** tensor);

/// The same with no copy. `data` must stay as it is until `release` is called, or if that is NULL,
/// until the tensor, its slices and the models that have it are freed.
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_tensor_borrow(
    const char* dtype, const uint64_t* shape, size_t rank, const void* data, size_t size,
    anyweights_release release, void* context, anyweights_tensor** tensor);

// Models

/// Tensors with distinct names in file order, metadata, and the files of its folder if it has one.
typedef struct anyweights_model anyweights_model;

/// Opens a file, an index of shards, a folder, or an https://, hf:// or s3:// URL. It reads headers
/// and no weights, and runs nothing that a file says.
/// Options: "variant", "root", "select", "exclude", "rename", "dequantize", "lora" and "limit".
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_open(const char* path,
                                                      const anyweights_options* options,
                                                      anyweights_model** model);

/// The same for a file in memory, which is lent as to `anyweights_tensor_borrow`, and is in use for
/// as long as any tensor of the model. `name` stands for it in messages.
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_open_memory(
    const char* name, const void* data, size_t size, anyweights_release release, void* context,
    const anyweights_options* options, anyweights_model** model);

/// A model with nothing in it.
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_model_new(anyweights_model** model);
ANYWEIGHTS_API void anyweights_model_free(anyweights_model* model);

/// Such as "safetensors" or "gguf". Empty for a new model.
ANYWEIGHTS_API anyweights_string anyweights_model_format(const anyweights_model* model);

/// What opening found: files and bytes that were not read, scales that are not applied, and more.
ANYWEIGHTS_API const anyweights_notes* anyweights_model_notes(const anyweights_model* model);

ANYWEIGHTS_API size_t anyweights_model_tensor_count(const anyweights_model* model);
ANYWEIGHTS_API bool anyweights_model_has_tensor(const anyweights_model* model,
                                                anyweights_string name);
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_model_tensor(const anyweights_model* model,
                                                              size_t index,
                                                              anyweights_tensor** tensor);
/// If there is none, the error has the code "no_such_tensor".
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_model_find_tensor(const anyweights_model* model,
                                                                   anyweights_string name,
                                                                   anyweights_tensor** tensor);

/// Adds the tensor under `name`, or replaces the one of that name. The handle stays yours. A tensor
/// that is set under two names is tied.
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_model_set_tensor(anyweights_model* model,
                                                                  anyweights_string name,
                                                                  const anyweights_tensor* tensor);

/// Reads a file of the folder that was opened, such as "config.json". If there is none, the error
/// has the code "no_such_file".
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_model_read_file(const anyweights_model* model,
                                                                 const char* name,
                                                                 const anyweights_options* options,
                                                                 anyweights_buffer** buffer);

// Metadata

/// A number or a list, with the exact type that a GGUF file gives it. It belongs to its model.
typedef struct anyweights_value anyweights_value;

typedef struct anyweights_metadata_entry {
  anyweights_string key;
  anyweights_string text;         ///< If the value is not text, this is its JSON.
  const anyweights_value* value;  ///< NULL if it is text.
} anyweights_metadata_entry;

ANYWEIGHTS_API size_t anyweights_model_metadata_count(const anyweights_model* model);
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_model_metadata(const anyweights_model* model,
                                                                size_t index,
                                                                anyweights_metadata_entry* entry);
/// If there is none, the error has the code "no_such_key".
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_model_find_metadata(
    const anyweights_model* model, anyweights_string key, anyweights_metadata_entry* entry);
/// Adds or replaces an entry, as text.
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_model_set_metadata(anyweights_model* model,
                                                                    anyweights_string key,
                                                                    anyweights_string text);

/// That of its items: a dtype such as "U32", "F32" or "BOOL", or else "TEXT" or "LIST".
ANYWEIGHTS_API anyweights_string anyweights_value_type(const anyweights_value* value);
ANYWEIGHTS_API bool anyweights_value_is_list(const anyweights_value* value);
/// Of its items. A value that is no list has one.
ANYWEIGHTS_API size_t anyweights_value_count(const anyweights_value* value);

/// Each gives one item, and fails with the code "wrong_type" if the items are of another sort. The
/// first two take any integer that fits, and booleans as 0 and 1.
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_value_int64(const anyweights_value* value,
                                                             size_t index, int64_t* item);
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_value_uint64(const anyweights_value* value,
                                                              size_t index, uint64_t* item);
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_value_double(const anyweights_value* value,
                                                              size_t index, double* item);
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_value_text(const anyweights_value* value,
                                                            size_t index, anyweights_string* item);
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_value_list(const anyweights_value* value,
                                                            size_t index,
                                                            const anyweights_value** item);

// Writing

/// What a write wrote, and what it lost. It never changes.
typedef struct anyweights_report anyweights_report;

/// Writes the model to `path`, whole or not at all, as `anyweights convert` would. A path that ends
/// in a slash is a folder. Options: every flag of that command that shapes the output.
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_write(const anyweights_model* model,
                                                       const char* path,
                                                       const anyweights_options* options,
                                                       anyweights_report** report);

/// Opens `input` and writes it. Options: those of `anyweights_write`, and "variant".
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_convert(const char* input, const char* output,
                                                         const anyweights_options* options,
                                                         anyweights_report** report);

typedef struct anyweights_written_file {
  anyweights_string path;
  uint64_t bytes;
} anyweights_written_file;

ANYWEIGHTS_API size_t anyweights_report_file_count(const anyweights_report* report);
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_report_file(const anyweights_report* report,
                                                             size_t index,
                                                             anyweights_written_file* file);
/// All that was changed or left out, with overflows and the tensors that "salvage" lost.
ANYWEIGHTS_API const anyweights_notes* anyweights_report_notes(const anyweights_report* report);
/// What `anyweights convert --json` prints, which has the counts for each tensor.
ANYWEIGHTS_API anyweights_string anyweights_report_json(const anyweights_report* report);
ANYWEIGHTS_API void anyweights_report_free(anyweights_report* report);

// Scanning

/// What a scan found. It never changes.
typedef struct anyweights_scan_report anyweights_scan_report;

/// Says what would happen if each model at or under `path` were loaded with its own framework. Only
/// a failure to look at all is an error, so ask `anyweights_scan_report_passes`.
/// Options: "allow", "allow-frameworks", "allow-empty" and "limit".
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_scan(const char* path,
                                                      const anyweights_options* options,
                                                      anyweights_scan_report** report);

/// The verdicts on a file.
enum {
  ANYWEIGHTS_VERDICT_DATA_ONLY = 1,
  ANYWEIGHTS_VERDICT_WOULD_RUN_CODE = 2,
  ANYWEIGHTS_VERDICT_NOT_READ_IN_FULL = 3,
  ANYWEIGHTS_VERDICT_ALLOWED = 4  ///< The options let all of its findings pass.
};

typedef struct anyweights_scanned_file {
  anyweights_string path;
  anyweights_string format;  ///< Empty if the file could not be opened.
  size_t finding_count;      ///< With those that are allowed, which come last.
  int32_t verdict;
} anyweights_scanned_file;

/// The kinds of finding.
enum {
  ANYWEIGHTS_FINDING_CODE = 1,            ///< It would import or run this, or reach outside for it.
  ANYWEIGHTS_FINDING_FRAMEWORK_CODE = 2,  ///< The same, for a well-known class of a framework.
  ANYWEIGHTS_FINDING_UNREAD = 3           ///< This part could not be read, so it might do anything.
};

typedef struct anyweights_finding {
  anyweights_string name;  ///< "posix.system"
  anyweights_string what;  ///< "called by its pickle"
  int32_t kind;
  bool is_allowed;
} anyweights_finding;

/// Whether every finding of every file is allowed.
ANYWEIGHTS_API bool anyweights_scan_report_passes(const anyweights_scan_report* report);
ANYWEIGHTS_API size_t anyweights_scan_report_file_count(const anyweights_scan_report* report);
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_scan_report_file(
    const anyweights_scan_report* report, size_t index, anyweights_scanned_file* file);
ANYWEIGHTS_FALLIBLE anyweights_error* anyweights_scan_report_finding(
    const anyweights_scan_report* report, size_t file, size_t index, anyweights_finding* finding);
/// What deserves a look and fails no scan, such as "remote_code", and allowances that were not
/// used.
ANYWEIGHTS_API const anyweights_notes* anyweights_scan_report_notes(
    const anyweights_scan_report* report);
ANYWEIGHTS_API void anyweights_scan_report_free(anyweights_scan_report* report);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming)

#endif  // ANYWEIGHTS_C_H

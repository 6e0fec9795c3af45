// The public API, in reading order. Fronts may also want error_messages.h, json_writer.h,
// options.h, suggest.h and text.h, whose short names this leaves out.
#pragma once

// clang-format off
#include "anyweights/note.h"         // text for people, with codes for programs
#include "anyweights/error.h"        // what goes wrong
#include "anyweights/limits.h"       // the most that a file may ask for
#include "anyweights/dtype.h"        // element types and shapes
#include "anyweights/bytes.h"        // lazy bytes
#include "anyweights/folder.h"       // the files beside the weights
#include "anyweights/checkpoint.h"   // tensors, and the model that holds them
#include "anyweights/value.h"        // what a model holds besides tensors
#include "anyweights/remote.h"       // files on servers
#include "anyweights/files.h"        // open and save
#include "anyweights/transform.h"    // changes of your own
#include "anyweights/convert.h"      // select, cast, quantize, and write
#include "anyweights/calibration.h"  // importance matrices, from an engine's measurements
#include "anyweights/merge.h"        // adapters, averages and merges
#include "anyweights/check.h"        // verify, scan, hash, statistics, diff
#include "anyweights/report.h"       // the same as web pages and JSON
#include "anyweights/edit.h"         // metadata
#include "anyweights/arrays.h"       // a framework's memory
#include "anyweights/safetensors.h"  // one file, as the reference library sees it
// clang-format on

// The whole public API, in reading order.
#pragma once

// clang-format off
#include "anyweights/error.h"       // what goes wrong
#include "anyweights/dtype.h"       // element types and shapes
#include "anyweights/bytes.h"       // lazy bytes
#include "anyweights/checkpoint.h"  // tensors, and the model that holds them
#include "anyweights/value.h"       // what a model holds besides tensors
#include "anyweights/files.h"       // open and save
#include "anyweights/convert.h"     // select, rename, cast, convert
#include "anyweights/check.h"       // verify, scan, hash, statistics, diff
#include "anyweights/report.h"      // the same as web pages
#include "anyweights/edit.h"
// clang-format on

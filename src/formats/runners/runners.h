// Where programs that run models keep them. What opens is the GGUF or the safetensors inside.
#pragma once

#include "formats/format.h"

namespace anyweights::runners {

/// A manifest in Ollama's store, which names blobs by their hashes.
Format ollama_format();

/// A program with a zip archive at its end.
Format llamafile_format();

}  // namespace anyweights::runners

#pragma once

#include "anyweights/check.h"

namespace anyweights {

VerifyReport verify_model(const Checkpoint& model, const Execution& execution, bool finite);

/// Checks what `model` passed over in its folder, at any depth. Each file adds its problems to
/// `report`, or is named in its notes as checked or as not checked.
void verify_rest_of_folder(const Checkpoint& model, const Execution& execution, bool finite,
                           VerifyReport& report);

}  // namespace anyweights

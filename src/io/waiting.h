// A thread that waits for a server must still notice Ctrl-C, and the failure of another thread.
#pragma once

#include <chrono>

#include "anyweights/remote.h"

namespace anyweights {

void sleep_unless_stopped(std::chrono::duration<double> time);

}  // namespace anyweights

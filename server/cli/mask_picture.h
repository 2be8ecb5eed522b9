#pragma once

#include <string>

#include "sardine/mask.h"

namespace sardine::cli {

// A character for each tile of the first matrix, and to their left one for each cell, if there is a
// boolean `dense`. It ends with a newline.
std::string DrawMask(const HostTensor* dense, const TileLists& tiles);

}  // namespace sardine::cli

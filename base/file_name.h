#pragma once

#include <string_view>

namespace sardine {

// Whether `name` is a relative name that cannot lead outside its folder: parts joined by '/', none
// of them empty, "." or "..". Backslashes and control characters are refused too, so a name that
// passes is fit for a one-line message. The file system is not consulted.
bool StaysInFolder(std::string_view name);

}  // namespace sardine

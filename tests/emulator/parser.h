// Reads PTX as nvcc writes it. ptxas has already accepted the text, so what this does not
// understand is something that the interpreter lacks: it throws a Fault that names it.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "tests/emulator/kernel.h"

namespace sardine::emulator {

// What the kernels of one source file share.
struct Module {
  std::map<std::string_view, uint64_t> symbols;  // Addresses, each in its own space.
  std::map<int64_t, std::string_view> files;
  uint64_t shared_base = 0;
  int architecture = 0;
};

// Also puts the module's variables into global memory.
Module ParseModule(std::string_view text);

// `text` starts at the kernel's ".entry", and must outlive the result.
Kernel ParseKernel(std::string_view text, const Module& module);

}  // namespace sardine::emulator

// What the running thread of a kernel can do. Whatever CUDA leaves undefined is a fault here.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda_runtime_api.h"
#include "kernels/base/dtype.h"

namespace sardine::emulator {

// Where in a kernel's source an instruction is.
struct Site {
  // NOLINTNEXTLINE(google-explicit-constructor): `= {}` is what names the caller.
  Site(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
  const char* file;
  int line;
};

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
inline dim3 threadIdx;
inline dim3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;
// NOLINTEND(readability-identifier-naming)

// Device addresses cannot be dereferenced, by the host or by a kernel. These check an access, and
// give the place where its bytes really are.
std::byte* SharedBase();
const void* Readable(const void* address, size_t bytes, size_t alignment);
void* Writable(void* address, size_t bytes, size_t alignment);
int& AtomicWord(int* address);

void Barrier(Site site);

void CopyAsync(void* shared, const void* global, int bytes, bool valid);
void CommitCopies();
void WaitForCopies(int pending, Site site);

// The whole warp must come to the same one of these.

uint32_t ShuffleXor(uint32_t lanes, uint32_t value, int distance, Site site);
bool AnyLane(uint32_t lanes, bool value, Site site);
std::array<uint32_t, 4> LoadMatrices(const void* row, bool transposed, Site site);

struct MmaOperands {
  std::array<uint32_t, 4> a;
  std::array<uint32_t, 2> b;
  float* c;
};
void Mma(DType dtype, MmaOperands operands, Site site);

float WidenF16(uint16_t bits);

}  // namespace sardine::emulator

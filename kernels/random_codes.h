// Made-up coded weights, for the self-check, the tests and the benchmarks.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "kernels/coding.h"

namespace sardine::kernels {

struct NamedCoding {
  std::string_view name;
  Coding coding;
};

// Between them they take every path through the kernels. Most are named for a format that has them.
std::vector<NamedCoding> SampleCodings();

// Any codes and subscales, with scales that keep a product's outputs near the size of its inputs.
// It is the same on every machine.
void FillRandomly(const Coding& coding, int inputs, uint64_t seed, const CodedRow& row);

}  // namespace sardine::kernels

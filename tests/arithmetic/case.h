#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/status.h"
#include "kernels/backend.h"

namespace sardine::golden {

// A hash of results, which any one changed bit changes. They must be finite: NaN would hide all
// that came before it.
class Bits {
 public:
  void Add(uint64_t word) {
    hash_ = (hash_ ^ word) * 0x9E3779B97F4A7C15;
    hash_ ^= hash_ >> 29;
  }
  void Add(double x) {
    SARDINE_CHECK(std::isfinite(x));
    Add(std::bit_cast<uint64_t>(x));
  }
  void Add(const std::vector<float>& values) {
    for (const float x : values) Add(x);
  }
  void Add(const kernels::SampledToken& sampled) {
    SARDINE_CHECK(sampled.token != kernels::kNoToken);
    Add(kernels::TokenLogprob{sampled.token, sampled.logprob});
    for (const kernels::TokenLogprob& top : sampled.top) Add(top);
  }

  uint64_t hash() const { return hash_; }

 private:
  void Add(kernels::TokenLogprob entry) {
    Add(static_cast<uint64_t>(entry.token));
    Add(entry.logprob);
  }

  uint64_t hash_ = 1;
};

// One line of golden.txt.
struct Case {
  std::string name;
  std::function<absl::Status(kernels::Backend&, Bits&)> run;
};

std::vector<Case> ModelCases();
std::vector<Case> SamplerCases();
std::vector<Case> FunctionCases();
std::vector<Case> PictureCases();

}  // namespace sardine::golden

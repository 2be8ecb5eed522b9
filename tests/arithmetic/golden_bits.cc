// Runs every case with every set of kernels that this processor has.
//
//   golden_bits GOLDEN   names each case whose bits are not those in that file, and exits 1
//   golden_bits GOLDEN N...   the same with the fastest set alone, on so many threads and four
//   nodes golden_bits          prints the bits in that file's form, if all sets agree on them
//
// It needs few libraries, so that a test can build it with another compiler or for another
// processor.
#include <algorithm>
#include <array>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <map>
#include <sstream>

#include "kernels/arithmetic.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/arithmetic/case.h"
#include "tests/support/made_up_machines.h"

namespace sardine::golden {
namespace {

// Each line of the file is a name and a value.
using Lines = std::map<std::string, std::string>;

// Far more threads than cores take long over each loop, so they get one case of each kind.
constexpr int kManyThreads = 16;
bool SuitsManyThreads(std::string_view name) {
  constexpr std::array<std::string_view, 10> kNames = {
      "version",          "wide/int16",        "wide/int8",        "experts/mixed-codings",
      "long/kv-scaled16", "deepseek_v3/int16", "qwen3_next/int16", "bert/int16",
      "sampler/greedy",   "sampler/top-p"};
  return std::ranges::count(kNames, name) > 0;
}

absl::StatusOr<Lines> RunCases(const kernels::cpu::KernelSet& set, int threads, int nodes) {
  kernels::plan::PlanCache plans;
  const std::shared_ptr<kernels::Backend> backend =
      MakeCpuBackend(set, MadeUpTeams(threads, nodes), plans);
  Lines lines = {{"version", Cat(kernels::kArithmeticVersion)}};
  for (const std::vector<Case>& cases :
       {ModelCases(), SamplerCases(), FunctionCases(), PictureCases()}) {
    for (const auto& [name, run] : cases) {
      if (threads > kManyThreads && !SuitsManyThreads(name)) continue;
      Bits bits;
      RETURN_IF_ERROR(Annotate(run(*backend, bits), name));
      std::ostringstream hash;
      hash << std::hex << std::setfill('0') << std::setw(16) << bits.hash();
      SARDINE_CHECK(lines.emplace(name, hash.str()).second);
    }
  }
  return lines;
}

Lines ReadLines(const char* path) {
  Lines lines;
  std::ifstream file(path);
  for (std::string name, value; file >> name && std::getline(file >> std::ws, value);) {
    if (name != "#") lines[name] = value;
  }
  return lines;
}

// Names the lines that differ, or that only one side has.
bool Agree(std::string_view set, Lines found, Lines expected) {
  if (found == expected) return true;
  for (const auto& [name, value] : found) expected.emplace(name, "none");
  for (const auto& [name, value] : expected) {
    const std::string& own = found.emplace(name, "none").first->second;
    if (own != value)
      std::cerr << set << ": " << name << " is " << own << ", not " << value << "\n";
  }
  return false;
}

int OnThreads(const char* golden, std::span<char*> counts) {
  bool agree = true;
  for (const char* count : counts) {
    const int threads = std::stoi(count);
    Lines expected = ReadLines(golden);
    std::erase_if(expected, [threads](const auto& line) {
      return threads > kManyThreads && !SuitsManyThreads(line.first);
    });
    const absl::StatusOr<Lines> found =
        RunCases(kernels::cpu::EveryKernelSet().front(), threads, /*nodes=*/4);
    if (!found.ok()) std::cerr << found.status().message() << "\n";
    agree = found.ok() && Agree(Cat(threads, " threads"), *found, expected) && agree;
  }
  return agree ? 0 : 1;
}

int Main(const char* golden) {
  Lines expected = golden == nullptr ? Lines() : ReadLines(golden);
  if (golden != nullptr && expected.empty()) {
    std::cerr << golden << " has no golden bits\n";
    return 1;
  }
  bool agree = true;
  for (const kernels::cpu::KernelSet& set : kernels::cpu::EveryKernelSet()) {
    const absl::StatusOr<Lines> found = RunCases(set, /*threads=*/2, /*nodes=*/1);
    if (!found.ok()) {
      std::cerr << found.status().message() << "\n";
      return 1;
    }
    if (expected.empty()) expected = *found;
    const bool same = Agree(set.integer.name, *found, expected);
    if (golden != nullptr) std::cout << set.integer.name << (same ? ": ok\n" : ": differs\n");
    agree = agree && same;
  }
  if (!agree) return 1;
  if (golden == nullptr) {
    for (const auto& [name, value] : expected) std::cout << name << " " << value << "\n";
  }
  return 0;
}

}  // namespace
}  // namespace sardine::golden

int main(int argc, char** argv) {
  if (argc > 2) return sardine::golden::OnThreads(argv[1], {argv + 2, argv + argc});
  return sardine::golden::Main(argc > 1 ? argv[1] : nullptr);
}

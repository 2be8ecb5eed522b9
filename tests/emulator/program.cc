#include "tests/emulator/program.h"

#include <cxxabi.h>

#include <cstdlib>
#include <deque>
#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>
#include <sstream>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "tests/emulator/emulator.h"
#include "tests/emulator/parser.h"

namespace sardine::emulator {
namespace {

// Such as "StagingKernel<true>". Unlike the mangled name, it is the same in every compilation.
std::string ShortNameOf(const std::string& symbol) {
  const std::unique_ptr<char, decltype(&std::free)> whole(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  if (whole == nullptr) return symbol;
  const std::string name = absl::StrReplaceAll(whole.get(), {{"void ", ""},
                                                             {"sardine::", ""},
                                                             {"kernels::", ""},
                                                             {"gpu::", ""},
                                                             {"(anonymous namespace)::", ""}});
  return name.substr(0, name.rfind('('));
}

struct Source {
  std::string_view text;
  std::optional<Module> parsed;
};

struct Entry {
  Source* source = nullptr;
  std::string_view text;
  std::optional<Kernel> parsed;
};

struct Program {
  std::map<const void*, std::string> names;  // By host function.
  std::set<std::string> compiled;
  std::map<std::string, Entry> entries;
  std::deque<std::string> texts;
  std::deque<Source> sources;
  bool has_own_ptx = false;

  // Only finds the kernels. Most runs use few of them.
  void Add(std::string ptx, bool replacing) {
    constexpr std::string_view kEntry = ".entry ";
    const std::string_view all = texts.emplace_back(std::move(ptx));
    for (size_t start = all.find(".version "); start != std::string_view::npos;) {
      const size_t end = all.find(".version ", start + 1);
      Source& source = sources.emplace_back(Source{all.substr(start, end - start)});
      for (size_t at = 0; (at = source.text.find(kEntry, at + 1)) != std::string_view::npos;) {
        const std::string_view text = source.text.substr(at);
        const std::string name =
            ShortNameOf(std::string(text.substr(kEntry.size(), text.find('(') - kEntry.size())));
        if (replacing || !entries.contains(name)) entries[name] = {&source, text};
      }
      start = end;
    }
  }
};

Program& program() {
  static auto* program = new Program();
  return *program;
}

}  // namespace

std::set<std::string> CompiledKernels() { return program().compiled; }

void ReplaceKernels(std::string ptx) { program().Add(std::move(ptx), /*replacing=*/true); }

const void* FunctionOf(std::string_view kernel) {
  const void* function = &program().texts.emplace_back(kernel);
  program().names[function] = kernel;
  return function;
}

const Kernel& KernelOf(const void* function) {
  Program& all = program();
  const std::string& name = all.names[function];
  if (!all.entries.contains(name) && !std::exchange(all.has_own_ptx, true)) {
    std::ostringstream text;
    text << std::ifstream(std::filesystem::canonical("/proc/self/exe") += ".ptx").rdbuf();
    all.Add(std::move(text).str(), /*replacing=*/false);
  }
  const auto found = all.entries.find(name);
  if (found == all.entries.end()) throw Fault{Cat("there is no PTX for the kernel ", Quote(name))};
  Entry& entry = found->second;
  if (!entry.parsed) {
    if (!entry.source->parsed) entry.source->parsed = ParseModule(entry.source->text);
    entry.parsed = ParseKernel(entry.text, *entry.source->parsed);
    entry.parsed->name = name;
  }
  return *entry.parsed;
}

}  // namespace sardine::emulator

// What nvcc's own code calls before main, as crt/host_runtime.h declares it.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd(void** /*binary*/) {}
void __cudaUnregisterFatBinary(void** /*binary*/) {}

void __cudaRegisterFunction(void** /*binary*/, const char* function, char* /*device_function*/,
                            const char* symbol, ...) {
  sardine::emulator::Program& all = sardine::emulator::program();
  all.compiled.insert(all.names[function] = sardine::emulator::ShortNameOf(symbol));
}

// A kernel's host function needs these for launches with <<<>>>, which the backend does not make.
void __cudaPopCallConfiguration() { std::abort(); }
void __cudaGetKernel() { std::abort(); }
void __cudaLaunchKernel() { std::abort(); }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

// What the fuzz targets share. See docs/development.md.
//
// A line of `---` divides the parts of an input. Where it is JSON, most mutations keep it well
// formed. A refusal of a checkpoint, a tokenizer or a schema must be one line of UTF-8 that blames
// the input.
#pragma once

#include <filesystem>
#include <random>
#include <string_view>

#include "absl/status/status.h"
#include "base/status.h"

namespace sardine {

// Each target defines this. It aborts if a property does not hold.
void FuzzOne(std::string_view input);

// Takes from `input` the part before the next line of three dashes, or all that is left.
std::string_view TakePart(std::string_view& input);

// For what a target chooses itself, so that an input always does the same.
std::minstd_rand RandomFrom(std::string_view input);

// Replaces a file, or removes it if `content` is empty.
void PutFile(const std::filesystem::path& path, std::string_view content);

// Unless `status` is OK, it must blame the input, in one line of valid UTF-8.
void CheckRefusal(const absl::Status& status);

// Prints `evidence` and aborts.
[[noreturn]] void PropertyFailed(const char* property, const char* file, int line,
                                 std::string_view evidence);

}  // namespace sardine

// As SARDINE_CHECK. The further arguments go to Cat, and are printed on failure.
#define FUZZ_CHECK(condition, ...) \
  ((condition)                     \
       ? void()                    \
       : ::sardine::PropertyFailed(#condition, __FILE__, __LINE__, ::sardine::Cat(__VA_ARGS__)))

// The input is config.json, processor_config.json, tokenizer_config.json and perhaps
// preprocessor_config.json.
//
// A processor that opens must give finite levels, and lay out or refuse any size. No view may be
// empty or pass the processor's own bounds, and each must be cut to its size.
#include <algorithm>
#include <cmath>
#include <string>

#include "engine/vision/processor.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/temp_dir.h"

namespace sardine {
namespace {

constexpr char kPicture[] =  // A PNG file of 3 by 2 pixels.
    "\x89\x50\x4e\x47\x0d\x0a\x1a\x0a\x00\x00\x00\x0d\x49\x48\x44\x52\x00\x00\x00\x03\x00\x00\x00"
    "\x02\x01\x00\x00\x00\x00\xb5\x0f\x5b\xb7\x00\x00\x00\x0c\x49\x44\x41\x54\x78\x9c\x63\x58\xc0"
    "\xe0\x00\x00\x02\x24\x00\xe1\x73\xeb\x3b\xf2\x00\x00\x00\x00\x49\x45\x4e\x44\xae\x42\x60\x82";
constexpr int64_t kMostCutPixels = 1 << 15;
constexpr int32_t kMostTokens = 1 << 16;

void CheckLayout(const vision::Processor& processor, image::Size size) {
  const absl::StatusOr<vision::Layout> layout = processor.LayOut(size);
  CheckRefusal(layout.status());
  if (!layout.ok()) return;
  const std::string evidence = Cat(size.width, " by ", size.height);
  int64_t tokens = 0;
  for (const vision::View& view : layout->views) {
    FUZZ_CHECK(view.token_rows > 0 && view.token_columns > 0, evidence);
    FUZZ_CHECK(view.rows % view.token_rows == 0 && view.columns % view.token_columns == 0,
               evidence);
    FUZZ_CHECK(view.tokens() <= processor.MostViewTokens(), evidence);
    FUZZ_CHECK(view.patches() <= processor.MostPatches(), evidence);
    tokens += view.tokens();
  }
  FUZZ_CHECK(tokens > 0 && std::ssize(layout->text) >= tokens, evidence);
}

void CheckCut(const vision::Processor& processor) {
  const absl::StatusOr<vision::Layout> layout = processor.LayOut({3, 2});
  SARDINE_CHECK(layout.ok());
  const int32_t side = processor.format().side;
  if (std::ssize(layout->views) * layout->views[0].patches() * side * side > kMostCutPixels) return;
  const auto views = processor.Cut({kPicture, sizeof(kPicture) - 1});
  SARDINE_CHECK(views.ok());
  const auto fits = [&](const image::Rgb& pixels, const vision::View& view) {
    return pixels.size == image::Size{view.columns * side, view.rows * side} &&
           pixels.bytes.size() == 3 * pixels.size.pixels();
  };
  SARDINE_CHECK(std::ranges::equal(*views, layout->views, fits));
}

}  // namespace

void FuzzOne(std::string_view input) {
  static const TempDir folder;
  std::minstd_rand random = RandomFrom(input);
  for (const char* name : {"config.json", "processor_config.json", "tokenizer_config.json",
                           "preprocessor_config.json"}) {
    PutFile(folder.path() / name, TakePart(input));
  }
  vision::ProcessorOptions options;
  if (random() % 2 == 0) options.max_tokens = 1 + random() % 300;
  const auto opened = vision::Processor::Open(folder.path(), options);
  CheckRefusal(opened.status());
  if (!opened.ok() || *opened == nullptr) return;

  const vision::Processor& processor = **opened;
  const std::vector<float>& levels = processor.format().levels;
  SARDINE_CHECK(levels.size() == 3 * 256);
  SARDINE_CHECK(std::ranges::all_of(levels, [](float level) { return std::isfinite(level); }));
  SARDINE_CHECK(!processor.placeholder().empty() && processor.token() >= 0);
  if (processor.MostViewTokens() > kMostTokens) return;
  const auto side = [&] {
    const uint32_t longest = 1 << random() % 18;
    return static_cast<int32_t>(1 + random() % longest);
  };
  for (int i = 0; i < 8; ++i) CheckLayout(processor, {side(), side()});
  CheckCut(processor);
}

}  // namespace sardine

// From a chat's pictures to their tokens in a prompt. Nothing here decodes a pixel, and errors name
// the picture's field.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/text/chat/chat.h"
#include "engine/vision/encoder.h"
#include "engine/vision/processor.h"
#include "server/images/policy.h"

namespace sardine::images {

// A prompt's pictures, in its order.
struct PromptPictures {
  std::vector<vision::Picture> pictures;
  std::vector<int32_t> starts;  // Of each of their views' runs of tokens.

  // About the memory that they hold.
  int64_t Bytes() const;
  // Takes the prompt's first `count` tokens off, and with them any picture that they reach into.
  // Gives how many that makes.
  int64_t DropStart(int64_t count);
};

// About the memory that a chat's pictures hold.
int64_t ImageBytes(const chat::Chat& chat);

// An error about a picture, from one that goes on from its name. OK stays OK.
absl::Status InImage(const chat::Image& image, const absl::Status& status);

// Checks a picture's bytes and declared pixels.
absl::StatusOr<image::Size> Measure(const chat::Image& image, const Policy& policy);

// Checks the prompt's pictures, which all have their files, and puts each one's text in the place
// of its placeholder. OutOfRange if they have more than `max_tokens`.
absl::StatusOr<std::vector<vision::Picture>> Expand(const vision::Processor& processor,
                                                    const Policy& policy, int64_t max_tokens,
                                                    chat::Prompt& prompt);

// Finds their views in the tokens of that prompt, where each `token` must belong to one.
absl::StatusOr<PromptPictures> Locate(std::vector<vision::Picture> pictures,
                                      std::span<const int32_t> ids, int32_t token);

}  // namespace sardine::images

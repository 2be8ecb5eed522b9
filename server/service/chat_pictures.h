// The two waits of a call whose chat has pictures: for the files that URLs name, and for the
// vectors. Neither holds a thread.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "server/images/picture_prompt.h"
#include "server/service/job.h"

namespace sardine::service {

// Checks that the model takes the chat's pictures, and gives each its file. Then it runs `then`: at
// once, or on a worker if there was something to fetch. The job must keep `chat` until then.
// `bytes` are all that it holds so far.
absl::Status WithImageFiles(Call& call, chat::Chat& chat, int64_t bytes,
                            std::function<absl::Status()> then);

// As Call::Submit, once the pictures of the first part, if it has any, have become its insets.
absl::Status SubmitWithPictures(Call& call, std::vector<engine::EngineRequest> parts,
                                images::PromptPictures pictures, int64_t held_bytes);

}  // namespace sardine::service

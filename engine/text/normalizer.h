// The "normalizer" of tokenizer.json.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/text/piece.h"

namespace sardine::text {

// Immutable and thread-safe.
class Normalizer {
 public:
  // A step puts what becomes of `text`, which is not empty, in `out`, and says whether it still
  // begins as it did. It may fail as soon as `out` is longer than `max_bytes`.
  using Step = std::function<absl::StatusOr<bool>(std::string_view text, size_t max_bytes,
                                                  std::string& out)>;

  static absl::StatusOr<Normalizer> FromJson(const Json& json);

  // The result is a view into `storage` or into `piece`, and may be empty.
  absl::StatusOr<Piece> Apply(Piece piece, std::string& storage) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace sardine::text

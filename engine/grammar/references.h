// What the $refs of a JSON Schema point to.
#pragma once

#include <cstdint>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/grammar/budget.h"

namespace sardine::grammar {

// Nothing is ever fetched: a URI must be the root's id or that of a schema within it.
class References {
 public:
  // `id_keyword` is "id" in draft 4, and "$id" since. `budget` must outlive it.
  References(Json root, std::string id_keyword, Budget& budget)
      : root_(std::move(root)), id_keyword_(std::move(id_keyword)), budget_(budget) {}

  // `reference` is the value of a $ref within the root.
  absl::StatusOr<Json> Resolve(const Json& reference);

 private:
  // With `holds_names`, the keys of `value` are names and not keywords.
  void Index(const Json& value, std::string base, bool holds_names);
  absl::StatusOr<Json> Follow(Json target, const std::string& pointer, const Json& reference);

  const Json root_;
  const std::string id_keyword_;
  Budget& budget_;
  // Both are filled at the first call.
  absl::flat_hash_map<std::string, Json> named_;      // By "URI#" or "URI#anchor".
  absl::flat_hash_map<uint32_t, std::string> bases_;  // By the Json::place of each $ref.
};

}  // namespace sardine::grammar

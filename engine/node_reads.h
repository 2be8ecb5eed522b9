// What needs every byte of a checkpoint. The ranks of a node have the same files, and divide the
// reading, so a node reads them once however many ranks it has. All ranks call these together.
#pragma once

#include <string>

#include "engine/group/peers.h"
#include "engine/model/formats/tensor_table.h"

namespace sardine::engine {

// This rank's part of the reading.
model::ReadShare ReadShareOf(const group::Peers& peers);

// As TensorTable::Digest. It refuses files that are not the same for all ranks of a node, as when
// a link has been moved to a newer checkpoint while they were opened.
absl::StatusOr<std::string> DigestOnNode(const model::TensorTable& table,
                                         const group::Peers& peers);

}  // namespace sardine::engine

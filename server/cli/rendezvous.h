// How a group's nodes find each other. Each connects to the leader, and says which node it is, of
// which program and of what group. Nothing is authenticated.
#pragma once

#include "base/descriptor.h"
#include "engine/group/socket_link.h"
#include "server/cli/log.h"
#include "server/cli/settings.h"

namespace sardine::cli {

// The leader's side. It listens until all have joined, or the link fails. A connection that does
// not belong is turned away, and harms nothing.
absl::Status AwaitNodes(const GroupSettings& group, group::SocketLink& link, const Log& log);

// The others' side. It tries until the leader answers, and fails if it is turned away.
absl::StatusOr<Descriptor> ReachLeader(const GroupSettings& group, const Log& log);

}  // namespace sardine::cli

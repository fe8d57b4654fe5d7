// The coordinator is a child of the head's supervisor. It counts the parts at each barrier, gives
// out tickets, and ends all parts when one is lost. It decides nothing about when to save, and it
// commits nothing: the head's own image is the commit.
#pragma once

#include "cli/nodes/connection.h"
#include "cli/nodes/messages.h"

namespace cr {

// `agents` and `manifest.parts` have an entry for each part, and each agent has been sent kStart.
// Returns once all parts have ended.
void coordinate(const JobContext& context, Vector<Connection> agents, Vector<Node> nodes,
                Manifest manifest);

}  // namespace cr

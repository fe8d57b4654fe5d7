// What the coordinator works out from the reports of all parts at a barrier. The reports and the
// answers are in the order of the parts.
#pragma once

#include "ckpt/protocol/barriers.h"
#include "ckpt/state/snapshot/manifest.h"

namespace cr {

// Pairs the ends of each connection between two parts. Fails, for the time being, if a connection
// could not be saved as it is now.
Result<Vector<ConnectionMatches>> match_connections(std::span<const ConnectionList> lists,
                                                    std::span<const Node> nodes);

Vector<WrittenBytesList> route_written_bytes(std::span<const WrittenBytesList> reports);

// Gives each shared file that may need a rollback to one part.
Vector<FilePlan> plan_shared_files(std::span<const FileReport> reports);

}  // namespace cr

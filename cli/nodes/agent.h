// An agent serves one part of a job. It stays outside the job, and stands between the part's
// processes and the coordinator: it passes barriers and tickets on, translates addresses, invites
// the part's leader to checkpoints, and ends the part when the job has lost a node.
#pragma once

#include "cli/nodes/connection.h"
#include "cli/nodes/messages.h"

namespace cr {

// How an agent is tied to its part.
struct PartHandles {
  Fd listener;  // On agent_socket().
  int supervisor = 0;
  // The supervisor ends its job when this channel becomes readable. When the job has ended, it
  // sends kRelease or kAbort.
  Channel channel;
  Fd log;  // What the part prints. The head prints for itself.
};

// Returns once the part has been told to end, or has ended. For a part other than the head, the
// supervisor is the caller's child, and has exited by then.
void serve_part(Connection& coordinator, const PartStart& start, PartHandles part);

}  // namespace cr

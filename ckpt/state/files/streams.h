// Handles the standard streams that the job was started with. A restart replaces them with the
// standard streams of the restarter, which is the command that restarts the job, or with the files
// of its --stdout and --stderr. take_streams() has the exception for standard input.
#pragma once

#include "ckpt/state/kind/kind.h"

namespace cr {

extern const Kind kStreamKind;

struct LiveStream {
  int number = 0;
  LiveFile file;  // Its holders are all descriptors that refer to this stream.
};

// Removes the standard streams from `files` and returns them. Standard input stays in `files` if
// the job can go on reading it after a restart: a regular file, or a pipe whose writing end has
// been closed.
Vector<LiveStream> take_streams(CaptureContext& capture, Vector<LiveFile>& files);

// If the restarter's --stdout or --stderr names a different file than the saved option did,
// redirects the job's open file descriptions of the old file to the new file.
Status follow_new_redirections(const RestoreContext& restore_context, std::span<StoredFd> files);

}  // namespace cr

// The standard streams that the job was started with, which become the restarter's.
#pragma once

#include "ckpt/state/kind.h"

namespace cr {

extern const Kind kStreamKind;

struct LiveStream {
  int number = 0;
  LiveFile file;  // With every descriptor that stands for this stream.
};

// Removes the streams from `files`. A standard input that can be read on where it was stays.
Vector<LiveStream> take_streams(const Capture& capture, Vector<LiveFile>& files);

// Where the restarter's --stdout or --stderr names another file than the saved one, replaces the
// descriptions of the old file.
Status follow_new_redirections(const Restoration& restoration, std::span<Fd> files);

}  // namespace cr

// What the kinds of state see of a stopped job. They run in the saver: a process of its own with a
// duplicate of every descriptor of the job, so that closing one releases none of the job's locks.
// It has the job's user, all signals blocked, and no TLS of its own.
#pragma once

#include "ckpt/image/writer.h"
#include "ckpt/journal/directory.h"
#include "ckpt/state/snapshot.h"
#include "ckpt/sys/file.h"

namespace cr {

class DescriptorsInFlight;
class StoppedJob;

struct LiveDescriptor {
  int number = 0;  // In the job.
  bool close_on_exec = false;
  Fd duplicate;  // Invalid if the kernel refuses to pass it, as it does an io_uring.
};

struct LiveProcess {
  String proc;  // "/proc/PID/task/TID" of a living thread; empty for a zombie.
  Fd memory;    // Its /proc/PID/mem.
  Vector<LiveDescriptor> descriptors;  // In order of number.
};

struct Capture {
  // Complete but for descriptors, open files, kinds and the contents of private mappings.
  Snapshot snapshot;
  Vector<LiveProcess> processes;  // In the same order as the snapshot's.
  // Flushed while the job is still stopped, and before any descriptor here is closed.
  ImageWriter& image;
  StoppedJob* job = nullptr;
  DescriptorsInFlight* in_flight = nullptr;  // Set while descriptors are captured.
  Vector<Fd> held;                           // Keeps the sources of contents open until then.
  // Files whose data must be on disk before the image counts. They are synced once the job runs
  // again, so each is a description of its own that holds none of the job's locks.
  Vector<Fd> to_sync;
  Vector<Fd> file_systems_to_sync;  // Any file on each.
  bool evicts = false;
  Vector<journal::Epoch> epochs;  // See read_open_epochs(). Empty if the job keeps no journal.
  // Open files whose path the job itself could not find, for the journal's next epoch.
  Vector<journal::KnownFile> known_files;
  // What this checkpoint does not protect. The job's user hears each text once.
  Vector<String> warnings;
};

}  // namespace cr

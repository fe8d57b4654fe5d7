// The view of a stopped job that capture code works on.
//
// Capture code runs in the saver. The saver has its own duplicate of each of the job's descriptors,
// so closing a duplicate releases none of the job's locks. It runs as the job's user, with all
// signals blocked and with no thread-local storage of its own.
#pragma once

#include "ckpt/image/write/writer.h"
#include "ckpt/journal/directory.h"
#include "ckpt/state/snapshot/snapshot.h"
#include "ckpt/sys/descriptor_store.h"

namespace cr {

class AgentLink;
class DescriptorsInFlight;
class StoppedJob;

struct LiveDescriptor {
  int number = 0;  // The descriptor's number in the job.
  bool close_on_exec = false;
  // The saver's copy. Invalid if the kernel refuses to pass the file, as it does for an io_uring.
  // Descriptors that share an open file description often share the copy too.
  FdRef duplicate;
  // The process has closed this descriptor for the time of the checkpoint, to make room in its
  // table; see runtime/stop/spare_descriptors.h.
  bool is_set_aside = false;
};

struct LiveProcess {
  String proc;   // "/proc/PID/task/TID" of a living thread. Empty for a zombie.
  FdRef memory;  // The process's /proc/PID/mem.
  Vector<LiveDescriptor> descriptors;  // Sorted by number.
};

struct CaptureContext {
  // The record being built. At first it lacks the descriptors, the open files, the kinds' records
  // and the contents of private mappings.
  Snapshot snapshot;
  Vector<LiveProcess> processes;  // In the same order as snapshot.processes.
  // The saver flushes this ImageWriter while the job is still stopped, and before it closes any
  // descriptor in this struct.
  ImageWriter& image;
  DescriptorStore& store;  // Lasts as long as the save.
  StoppedJob* job = nullptr;
  const AgentLink* agent = nullptr;          // Set if the job spans nodes.
  DescriptorsInFlight* in_flight = nullptr;  // Set only during capture_descriptors().
  Vector<Fd> held;  // Files that `image` reads contents from, kept open until it is flushed.
  // Files whose data must be on disk before the image is committed. They are synced after the job
  // runs again, so each must be a separate open file description that holds none of the job's
  // locks.
  Vector<StoredFd> to_sync;
  // One open file on each file system that needs a syncfs().
  Vector<StoredFd> file_systems_to_sync;
  bool evicts = false;           // The job exits after this checkpoint.
  bool has_had_trigger = false;  // The leader itself has received a trigger in this run.
  // The result of read_open_epochs(). Empty if the job keeps no journal.
  Vector<journal::Epoch> epochs;
  // Open files whose path the job's wrappers cannot find by themselves. The journal's next epoch
  // starts with a record for each.
  Vector<journal::KnownFile> known_files;
  // Warnings about what this checkpoint does not protect. The user sees each distinct text once.
  Vector<String> warnings;
};

}  // namespace cr

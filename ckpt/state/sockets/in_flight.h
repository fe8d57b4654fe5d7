// Captures descriptors that were sent through a Unix socket and have not been received yet.
//
// Peeking at the socket gives the saver a copy of each descriptor. During capture_descriptors(),
// the saver is listed as an extra process of the job that holds these copies, so every kind saves
// them like any other descriptor.
#pragma once

#include "ckpt/state/sockets/queues.h"

namespace cr {

class DescriptorsInFlight {
 public:
  explicit DescriptorsInFlight(CaptureContext& capture)
      : capture_(capture), job_size_(capture.processes.size()) {}
  DescriptorsInFlight(const DescriptorsInFlight&) = delete;
  DescriptorsInFlight& operator=(const DescriptorsInFlight&) = delete;
  ~DescriptorsInFlight();

  // Finds the descriptors in flight in the job's sockets, and in sockets that are in flight
  // themselves.
  Status collect();

  // Whether `holder` is one of the saver's copies, and so stands for a descriptor in flight.
  bool is_holder(Holder holder) const { return holder.process == job_size_; }

  // Refuses a file in flight that has a lock, a watch or a signal owner, since only a process that
  // holds the file could restore those.
  Status check(const LiveFile& file) const;

  // Returns the packets that wait in a Unix socket. The job's open file descriptions must have
  // their ids by now.
  Result<Packets> take_queue(const LiveFile& socket);

 private:
  Status search(int fd);

  CaptureContext& capture_;
  size_t job_size_;
  Vector<LiveDescriptor> copies_;
  Vector<std::pair<uint64_t, Packets>> queues_;  // Keyed by the socket's inode.
};

}  // namespace cr

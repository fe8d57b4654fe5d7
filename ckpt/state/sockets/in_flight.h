// Descriptors that were sent through a Unix socket and have not been received.
//
// A peek gives the saver a copy of each. While the descriptors are captured, the saver is listed as
// one more process of the job that holds those copies, so every kind saves them like any others.
#pragma once

#include "ckpt/state/sockets/queues.h"

namespace cr {

class DescriptorsInFlight {
 public:
  explicit DescriptorsInFlight(Capture& capture)
      : capture_(capture), job_size_(capture.processes.size()) {}
  DescriptorsInFlight(const DescriptorsInFlight&) = delete;
  DescriptorsInFlight& operator=(const DescriptorsInFlight&) = delete;
  ~DescriptorsInFlight();

  // Searches the job's sockets, and the sockets that are in flight in those.
  Status collect();

  bool is_holder(Holder holder) const { return holder.process == job_size_; }

  // Refuses a file in flight with state that only a process that holds the file can restore.
  Status check(const LiveFile& file) const;

  // What waits in a Unix socket. The descriptions must have their ids by now.
  Result<Packets> take_queue(const LiveFile& socket);

 private:
  Status search(int fd);

  Capture& capture_;
  size_t job_size_;
  Vector<LiveDescriptor> copies_;
  Vector<std::pair<uint64_t, Packets>> queues_;  // By the socket's inode.
};

}  // namespace cr

// Makes room in a stopped process's descriptor table for the few descriptors that a checkpoint
// opens. Raising the soft limit is usually enough. At the hard limit, some of the job's descriptors
// are set aside in a thread with a table of its own, and are put back before the job runs on.
#pragma once

#include <sys/resource.h>

#include <optional>

#include "ckpt/sys/channel.h"
#include "ckpt/sys/raw_thread.h"

namespace cr {

class SpareDescriptors {
 public:
  // The process's other threads must stay stopped for as long as this object exists.
  SpareDescriptors();
  SpareDescriptors(const SpareDescriptors&) = delete;
  SpareDescriptors& operator=(const SpareDescriptors&) = delete;
  ~SpareDescriptors();

  // Sets descriptors aside if that is needed.
  Status make_room();

  uint64_t jobs_soft_limit() const { return jobs_limit_.rlim_cur; }
  std::span<const int> set_aside() const { return set_aside_; }
  bool is_close_on_exec(size_t index) const { return close_on_exec_[index]; }
  // Returns a copy of a descriptor that is set aside. This needs only one free number.
  Result<Fd> fetch(int number);

 private:
  Status put_back(int number, bool close_on_exec);

  rlimit jobs_limit_{};
  Vector<int> set_aside_;
  Vector<bool> close_on_exec_;
  uint64_t nonce_ = 0;
  int listener_ = -1;          // In the descriptor table of storage_thread_.
  TaskThread storage_thread_;  // Keeps the descriptors that are set aside, in a table of its own.
  TaskThread closer_;          // Shares the job's table, and closes a socket for fetch().
};

}  // namespace cr

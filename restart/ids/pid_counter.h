// The kernel's counter of process and thread ids. A new task gets the first free id after the last
// one, and at kernel.pid_max the counter wraps around.
#pragma once

#include "ckpt/sys/file.h"

namespace cr {

struct PidCounter {
  static constexpr int kFirstAfterWrap = 300;  // The kernel's RESERVED_PIDS.

  int last = 0;
  int limit = 0;  // kernel.pid_max, which is itself no id.

  bool can_reach(int id) const { return id < limit && (id > last || id >= kFirstAfterWrap); }
  // 1 for the id that comes next, if it is free.
  int distance_to(int id) const { return id - last + (id > last ? 0 : limit - kFirstAfterWrap); }
  // The id that the counter passes just before it reaches `id`.
  int before(int id) const { return id == kFirstAfterWrap && id <= last ? limit - 1 : id - 1; }
};

class PidCounterFile {
 public:
  static Result<PidCounterFile> open();
  Result<PidCounter> read() const;

  // Makes the counter advance by using up one id at a time, until `is_enough` returns true. No
  // other thread of the process may open a file meanwhile. Returns the number of ids.
  Result<uint64_t> advance(FunctionRef<bool(PidCounter, uint64_t used)> is_enough) const;

 private:
  Fd file_;
  int limit_ = 0;
};

// Whether a process, a thread or a process group has the id. A session whose leader and first group
// are gone holds its id too, but does not show here.
bool is_id_in_use(int id);

}  // namespace cr

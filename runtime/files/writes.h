// Records a write through a descriptor in the journal. This is on the job's hot path, so the usual
// case blocks no signals. A checkpoint may therefore fall between the record and the call. The
// thread then records the write again, in the new epoch, before it continues.
#pragma once

#include <cerrno>

#include "runtime/files/descriptor_cache.h"
#include "runtime/files/journal_mapping.h"

namespace cr {

// Where in the file a write goes.
enum class Placement : uint8_t {
  kAtPosition,  // At the descriptor's position, or at the end with O_APPEND.
  kAtOffset,    // At the offset, or at the end with O_APPEND, as Linux's pwrite() does.
  kAtEnd,
  kInPlace,  // At the offset, whatever the descriptor's flags.
  kLater,    // Like kInPlace, but later and unseen by the wrappers, as through mmap().
};

struct Write {
  int fd = -1;
  Placement placement = Placement::kAtPosition;
  uint64_t offset = 0;
  uint64_t size = 0;  // An upper bound.
};

// The size of a write that may reach the end of the file, however long the file is.
inline constexpr uint64_t kToAnyEnd = uint64_t{1} << 62;

// What a thread is writing, and how far that has been recorded.
struct WriteInProgress {
  Write write;
  // The tag of the newest log in which the write is, or is about to be, recorded.
  uint32_t latest_tag = 0;
  journal::FileRecord* record = nullptr;
  uint32_t tag = 0;              // The tag of the log that `record` is in.
  uint64_t appended = 0;         // The bytes added in advance to FileRecord::largest_size.
  bool was_interrupted = false;  // A checkpoint has made the thread record the write again.
};

class RecordedWrite {
 public:
  explicit RecordedWrite(const Write& write);
  // Call this after a failure. True if the journal has freed disk space, so the call should be
  // retried.
  bool has_freed_space() const;
  void finish(long written);

 private:
  WriteInProgress outer_;  // The write that a signal handler interrupted to make this one.
};

inline bool is_recorded(int fd) {
  return journal_tag.load(std::memory_order_relaxed) != 0 &&
         cached_descriptor(fd).mode != WriteMode::kUnrecorded;
}

// `call` returns the number of bytes written, or a negative number with errno set.
template <class Call>
auto record_write(const Write& write, Call call) {
  if (!is_recorded(write.fd)) return call();
  RecordedWrite recorded(write);
  auto result = call();
  if (result < 0 && recorded.has_freed_space()) result = call();
  recorded.finish(result);
  return result;
}

// If a checkpoint has interrupted a write of this thread, records it again in the new epoch. The
// control signal's handler calls this last.
void record_interrupted_write();

}  // namespace cr

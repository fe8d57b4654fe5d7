// Records a write through a descriptor. This is on the job's hot path, so the usual case blocks no
// signal. A checkpoint may therefore fall between the record and the call, and the thread then
// records the write again, in the new epoch, before it goes on.
#pragma once

#include <cerrno>

#include "runtime/files/attachment.h"
#include "runtime/files/descriptor_cache.h"

namespace cr {

enum class Placement : uint8_t {
  kAtPosition,  // The descriptor's own, or the file's end with O_APPEND.
  kAtOffset,    // Linux appends even then, with O_APPEND.
  kAtEnd,
  kInPlace,  // At the offset, whatever the descriptor's flags.
  kLater,    // The same, at a time and by means that no wrapper sees.
};

struct Write {
  int fd = -1;
  Placement placement = Placement::kAtPosition;
  uint64_t offset = 0;
  uint64_t size = 0;  // At most.
};

inline constexpr uint64_t kToAnyEnd = uint64_t{1} << 62;

// What a thread is writing, and how far that has been recorded.
struct WriteInProgress {
  Write write;
  uint32_t latest_tag = 0;  // Of the newest log in which it is recorded, or is about to be.
  journal::FileRecord* record = nullptr;
  uint32_t tag = 0;       // Of the log that `record` is in.
  uint64_t appended = 0;  // What has been added to the record's largest size.
  bool was_interrupted = false;
};

class RecordedWrite {
 public:
  explicit RecordedWrite(const Write& write);
  // After a failure: whether the call should be made again, since the journal has freed disk space.
  bool has_made_room() const;
  void finish(long written);

 private:
  WriteInProgress outer_;  // This may be a signal handler's write, within another.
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
  if (result < 0 && recorded.has_made_room()) result = call();
  recorded.finish(result);
  return result;
}

// The last step of the control signal's handler.
void record_interrupted_write();

}  // namespace cr

// Detects an "other writer": a process outside the job that has written to a file. There are three
// signs: the file is longer than the job's appends explain, the job cannot have caused the file's
// modification time, or the file has another job's WriterMark. Nothing here needs an allocator.
#pragma once

#include <algorithm>

#include "ckpt/journal/format.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/file.h"

namespace cr::journal {

// FileRecord::activity holds the time of the job's last change, in milliseconds since 1970, and in
// its low bits the number of calls that are changing the file now.
inline constexpr unsigned kCallBits = 6;
inline constexpr uint64_t kMaxCalls = (1 << kCallBits) - 1;

inline int64_t last_change(const FileRecord& file) {
  return static_cast<int64_t>(file.activity.value() >> kCallBits) * kMillisecond;
}

// Records that the job is changing the file. `calls` is 1 before a call, -1 after it, and 0 for a
// change that has been made already. `tag` is Log::tag(), and `now` is from CLOCK_REALTIME.
inline void note_activity(FileRecord& file, uint32_t tag, int64_t now, int calls) {
  const uint64_t time = (now + kMillisecond - 1) / kMillisecond;
  file.activity.update(tag, [&](uint64_t value) {
    const int open = static_cast<int>(value & kMaxCalls) + calls;
    return std::max(time, value >> kCallBits) << kCallBits |
           std::min<uint64_t>(std::max(open, 0), kMaxCalls);
  });
}

// Whether only this host's kernel writes to the file system, and sets a file's modification time at
// each write. `type` is the magic number from statfs(). A type that is not known to be local counts
// as remote.
bool is_local_file_system(uint64_t type);

// A file server sets the modification time when a write arrives, and by its own clock.
inline constexpr int64_t kRemoteMtimeMargin = 5 * kMinute;

// How far shows_other_writer() may trust modification times and the file's record.
struct DetectionLimits {
  // How much later than the job's last recorded change a modification time may be, and still be the
  // job's doing.
  int64_t mtime_margin = 0;
  // False if the host may have crashed before the record's last state reached the disk.
  bool is_record_current = true;
  // The earliest modification time that the job's writes can have given the file.
  int64_t earliest_mtime = 0;
};

bool shows_other_writer(const FileRecord& file, const FileStatus& found, DetectionLimits limits);

// An extended attribute that names the job that wrote the file last, and the run in which it did
// so.
struct WriterMark {
  uint64_t job = 0;  // The job's Origin::id, or 0 if the file has no mark.
  uint64_t run = 0;  // How often the job had been restarted.

  bool operator==(const WriterMark&) const = default;
  bool is_of_another(uint64_t own_job) const { return job != 0 && job != own_job; }
};

inline WriterMark mark_of(const Header& header) { return {header.facts.job, header.facts.run}; }

// These functions take the file by `path`, or by `fd` if `path` is null. The attribute includes
// `inode`, so that a copy of the file does not count as marked.
WriterMark read_writer_mark(int fd, const char* path, uint64_t inode);
bool supports_writer_mark(const char* path);
bool set_writer_mark(int fd, const char* path, uint64_t inode, WriterMark mark);

}  // namespace cr::journal

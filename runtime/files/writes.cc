#include "runtime/files/writes.h"

#include <unistd.h>

#include "ckpt/journal/old_data.h"
#include "ckpt/journal/other_writers.h"
#include "runtime/core/job.h"
#include "runtime/files/content_changes.h"

namespace cr {

using namespace journal;

namespace {

// If the job has not changed a file for this long, a modification time that a process outside the
// job has left can be told apart from the job's own. The next write then bypasses the cache and
// checks for that.
constexpr int64_t kPauseWorthChecking = 20 * kMillisecond;
constexpr uint64_t kMaxAppendedAtOnce = uint64_t{1} << 31;  // The kernel's limit for one call.

// The calling thread's current write. It is a copy and not a pointer to the stack, since a signal
// handler may leave a write by longjmp().
constinit CR_THREAD_LOCAL WriteInProgress in_progress;

// Counts in units of 2^30 ns, which is about a second.
uint8_t second_of(int64_t time) { return static_cast<uint8_t>(time >> 30); }

Range range_of(const Write& write) {
  const uint64_t start = write.placement != Placement::kAtPosition
                             ? write.offset
                             : std::max(sys(SYS_lseek, write.fd, 0, SEEK_CUR), 0L);
  return {std::min(start, kToAnyEnd), std::min(start, kToAnyEnd) + std::min(write.size, kToAnyEnd)};
}

// For an append, adds the whole size to the record before the call. finish() subtracts what was not
// written, so the recorded size is never too small.
void note_write_start(WriteInProgress& progress, FileRecord& record, uint32_t tag, bool appends) {
  const uint64_t size = appends ? std::min(progress.write.size, kMaxAppendedAtOnce) : 0;
  if (appends) record.largest_size.update(tag, [&](uint64_t before) { return before + size; });
  progress.record = &record;
  progress.appended = size;
  // The tag comes last. If a checkpoint has come between these stores, it then shows that they may
  // be of the old log.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  progress.tag = tag;
}

// The fast path. Returns false if the write needs record_uncached().
bool record_from_cache(WriteInProgress& progress) {
  const Write& write = progress.write;
  const CachedDescriptor cached = cached_descriptor(write.fd);
  if (cached.mode < WriteMode::kInPlace || write.placement > Placement::kAtOffset) return false;
  const Log log(journal_memory().start, {});
  FileRecord& record = log.at<FileRecord>(cached.record * kAlignment);
  const int64_t now = read_file_clock(CLOCK_REALTIME_COARSE);
  if (second_of(now) != cached.second || now - last_change(record) > kPauseWorthChecking)
    return false;
  const bool appends = cached.mode == WriteMode::kAppending;
  if (!appends && record.facts.size != 0 && log.keeps_old_data() && !record.has(kHasOtherWriter) &&
      lacks_old_bytes(record, range_of(write)))
    return false;
  note_activity(record, cached.tag, now, 1);
  note_write_start(progress, record, cached.tag, appends);
  return true;
}

void record_uncached(WriteInProgress& progress) {
  const JournalScope scope;
  const Write& write = progress.write;
  progress.record = nullptr;
  progress.tag = journal_tag;
  const PathArgument file{write.fd};
  FileStatus status{};
  if (!scope.log.valid() || file.get_status(status) < 0) return;
  const long flags = S_ISREG(status.st_mode) ? sys(SYS_fcntl, write.fd, F_GETFL) : O_RDONLY;
  FileRecord* record = (flags & O_ACCMODE) != O_RDONLY ? record_file(scope, file, status) : nullptr;
  const bool is_plain = write.placement <= Placement::kAtOffset;
  CachedDescriptor entry{.mode = WriteMode::kUnrecorded};
  if (record != nullptr) {
    const bool appends = is_plain ? (flags & O_APPEND) != 0 : write.placement == Placement::kAtEnd;
    const uint32_t later = write.placement == Placement::kLater ? kWritableWithoutCalls : 0U;
    begin_content_change(scope, *record, file, status, appends ? 0 : kWrittenInPlace | later,
                         appends || record->is_new() ? Range() : range_of(write));
    note_write_start(progress, *record, scope.log.tag(), appends);
    entry.record = scope.log.offset_of(*record) / kAlignment;
    entry.tag = scope.log.tag();
    entry.mode = appends ? WriteMode::kAppending : WriteMode::kInPlace;
    entry.second = second_of(read_file_clock(CLOCK_REALTIME_COARSE));
  }
  // A child of vfork() must not fill the cache: it shares its parent's memory but not its
  // descriptors.
  if ((is_plain || record == nullptr) && own_pid() == job.pid) cache_descriptor(write.fd, entry);
}

// Whether an append that a checkpoint interrupted had reached the file before the new epoch began.
bool was_done_before_checkpoint(const WriteInProgress& progress) {
  const long end = sys(SYS_lseek, progress.write.fd, 0, SEEK_CUR);
  return static_cast<uint64_t>(end) <= progress.record->facts.size;
}

}  // namespace

RecordedWrite::RecordedWrite(const Write& write) : outer_(in_progress) {
  in_progress = {write, journal_tag.load(std::memory_order_relaxed)};
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (!record_from_cache(in_progress)) record_uncached(in_progress);
}

bool RecordedWrite::has_freed_space() const {
  if (errno != ENOSPC && errno != EDQUOT) return false;
  const JournalScope scope;
  FileStatus status{};
  return sys(SYS_fstat, in_progress.write.fd, &status) == 0 &&
         scope.release_journal_space(status.st_dev);
}

void RecordedWrite::finish(long written) {
  WriteInProgress done = in_progress;
  // A new epoch has begun since the write was recorded, so the file's record in the new log is
  // needed.
  if (done.tag != journal_tag.load(std::memory_order_relaxed)) {
    done.write.size = 0;
    record_uncached(done);
  }
  if (done.record != nullptr) {
    const bool counts = written > 0 && !(done.was_interrupted && was_done_before_checkpoint(done));
    const uint64_t unused = done.appended - std::min<uint64_t>(done.appended, counts ? written : 0);
    if (unused != 0)
      done.record->largest_size.update(done.tag, [&](uint64_t size) { return size - unused; });
    end_call(*done.record, done.tag);
  }
  std::atomic_signal_fence(std::memory_order_seq_cst);
  in_progress = outer_;
  if (outer_.write.fd >= 0) record_interrupted_write();
}

void record_interrupted_write() {
  if (in_progress.write.fd < 0 || in_progress.latest_tag == journal_tag) return;
  in_progress.latest_tag = journal_tag;
  in_progress.was_interrupted = true;
  record_uncached(in_progress);
}

}  // namespace cr

#include "runtime/files/journal_scope.h"

#include <new>

#include "ckpt/journal/old_data.h"
#include "ckpt/protocol/request.h"
#include "ckpt/state/paths/glob.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/clock.h"
#include "runtime/core/wrapped_function.h"

namespace cr {

using namespace journal;

namespace {

constexpr size_t kPooledBuffers = 8;
// These stay unblocked. If a thread causes one while it is blocked, the kernel kills the job
// instead of running its handler.
constexpr SignalSet kSynchronous = signal_bit(SIGSEGV) | signal_bit(SIGBUS) | signal_bit(SIGSYS);

constinit PathBuffers pool[kPooledBuffers];
std::atomic<bool> is_taken[kPooledBuffers];

PathBuffers* take_buffers() {
  for (;; sys(SYS_sched_yield)) {
    for (size_t i = 0; i < kPooledBuffers; i++) {
      if (!is_taken[i].exchange(true, std::memory_order_acquire)) return &pool[i];
    }
    if (const long memory = map_anonymous(sizeof(PathBuffers)); memory >= 0)
      return new (pointer_to<void>(memory)) PathBuffers;
  }
}

void release_buffers(PathBuffers* buffers) {
  if (buffers >= std::begin(pool) && buffers < std::end(pool)) {
    is_taken[buffers - pool].store(false, std::memory_order_release);
  } else {
    sys(SYS_munmap, buffers, sizeof *buffers);
  }
}

void ask_for_checkpoint_if_due(const Log& log, int64_t now) {
  Header& header = log.header();
  // A linked program that has never saved itself has no epoch directory, and must not get an image
  // that it did not ask for.
  if ((header.flags & kAskedForCheckpoint) != 0 || log.directory().empty()) return;
  const bool is_nearly_full = header.end > header.facts.capacity / 4 * 3;
  const bool holds_much =
      (header.flags & kWantsCheckpoint) != 0 && now >= header.facts.earliest_checkpoint;
  if ((is_nearly_full || holds_much) &&
      (header.flags.fetch_or(kAskedForCheckpoint) & kAskedForCheckpoint) == 0)
    send_request(job.membership.leader, {RequestKind::kSave});
}

}  // namespace

JournalScope::JournalScope()
    : blocked_(kAllSignals & ~kSynchronous), buffers_(take_buffers()), log(current_log()) {}

JournalScope::~JournalScope() {
  release_buffers(buffers_);
  if (!log.valid()) return;
  const int64_t now = read_file_clock(CLOCK_REALTIME_COARSE);
  log.sync_if_affordable(now);
  ask_for_checkpoint_if_due(log, now);
}

bool JournalScope::is_excluded(Text path) const {
  for (const Text kernel_files : {"/proc", "/sys", "/dev/mqueue"}) {
    if (is_within(path, kernel_files)) return true;
  }
  // NFS keeps a deleted file that is still open under such a name.
  return base_name(path).starts_with(".nfs") || path.find(kLinkDirectoryPrefix) != Text::npos ||
         log.has_setting(NoteKind::kSharedPattern,
                         [&](Text pattern) { return Glob::covers(pattern, path); });
}

bool JournalScope::release_journal_space(uint64_t device) const {
  bool has_freed = false;
  if ((errno == ENOSPC || errno == EDQUOT) && log.valid() && log.keeps_old_data())
    run_with_empty_descriptor_table([&] { has_freed = release_old_data(log, device); });
  return has_freed;
}

void JournalScope::note_unrecorded(const char* name) const {
  log.add_note(NoteKind::kUnrecordedChange, Text(name).substr(0, PATH_MAX));
  log.sync();
}

int64_t read_file_clock(clockid_t clock) {
  timespec now{};
  CR_NEXT(clock_gettime)(clock, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

}  // namespace cr

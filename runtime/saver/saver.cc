#include "runtime/saver/saver.h"

#include <sys/prctl.h>

#include <algorithm>

#include "ckpt/job/inheritance.h"
#include "ckpt/state/descriptors.h"
#include "ckpt/state/files/file_sync.h"
#include "ckpt/state/files/journal_capture.h"
#include "ckpt/state/host.h"
#include "ckpt/state/memfd_program.h"
#include "ckpt/state/private_memory.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/task.h"
#include "restart/namespaces.h"
#include "runtime/files/attachment.h"
#include "runtime/job.h"
#include "runtime/report.h"
#include "runtime/saver/guard.h"
#include "runtime/saver/headroom.h"
#include "runtime/saver/interview.h"

namespace cr {
namespace {

// What the writer needs beside the pages that the job may copy.
constexpr uint64_t kWritersOwnMemory = 64 * kMiB;

// A killed process holds its files and ports until it has given back its memory.
constexpr int64_t kMembersLastBreath = 10 * kSecond;

constexpr int64_t kLeadersHeadStart = 5 * kMillisecond;

constexpr int kSkimFellShort = -1;  // An Error::code that no errno is.

// The run in which this host was last tried for namespaces.
int64_t probed_in_run = 0;

bool has_job_ended() { return sys(SYS_getppid) != job.pid; }

void warn_if_tree_cannot_resume_here(const RunState& state) {
  const bool is_in_namespace = state.keeper == 1;
  if (is_in_namespace ||
      std::exchange(probed_in_run, state.context.run_started) == state.context.run_started)
    return;
  const Status allowed = probe_namespaces();
  if (allowed.ok()) return;
  log_warning("this host could not resume the job: a tree of processes needs a user namespace (",
              allowed.error().message, "). Resume it on a host that allows them");
}

// A subreaper's wait() would return the snapshot of a member that ends during the save.
bool would_adopt_snapshots(const Snapshot& snapshot) {
  return snapshot.processes.size() > 1 &&
         std::any_of(snapshot.processes.begin(), snapshot.processes.end(),
                     [](const Process& process) { return process.attributes.subreaper; });
}

bool has_room_for_snapshots(const Snapshot& snapshot, const Skim& skim) {
  uint64_t needed = kWritersOwnMemory + skim.resident();
  for (const Process& process : snapshot.processes) {
    for (const Mapping& mapping : process.mappings) {
      if (!mapping.shared && !mapping.has(kPristine)) needed += mapping.resident;
    }
  }
  return !forced("no-headroom") && needed <= memory_headroom();
}

class Saver {
 public:
  explicit Saver(const Commission& commission)
      : commission_(commission), context_(commission.state.context) {
    members_.push_back({.pid = job.pid, .channel = Channel(Fd(commission.leader_channel))});
  }

  void run() {
    Result<Verdict> result = save();
    const Verdict verdict = result.ok() ? std::move(*result) : verdict_of(result.error());
    if (verdict.outcome == Outcome::kSaved && commission_.order.exit) end_other_members();
    release_members(verdict);
  }

 private:
  Result<Verdict> save() {
    CR_ASSIGN(members_[0].stat, read_stat(job.pid));
    CR_TRY(stop_tree(members_, commission_.state.keeper, commission_.patience));
    CR_ASSIGN(Interviews interviews,
              interview_members(members_, commission_.state.keeper, context_.inherited));
    if (members_.size() > kMostProcesses) {
      return failure("the job has more than ", kMostProcesses,
                     " processes, which is more than an image holds");
    }
    if (members_.size() > 1) warn_if_tree_cannot_resume_here(commission_.state);
    // Not until the leader has listed its mappings, which would show the writer's buffers.
    CR_ASSIGN(ImageWriter image,
              ImageWriter::open(context_.image, {context_.settings.compression, has_job_ended,
                                                 commission_.order.exit}));
    CR_TRY(capture_shared_state(std::move(interviews), image));

    const Order& order = commission_.order;
    if (!order.exit && !order.in_foreground && !would_adopt_snapshots(snapshot_) &&
        has_room_for_snapshots(snapshot_, commission_.skim)) {
      if (const int writer = start_background_writer(image); writer > 0) {
        release_members({.writer = writer});
        exit_process(0);  // At once: the image is the writer's now, and must not be cleaned up.
      }
    }
    CR_TRY(complete_skimmed_mappings(false));
    CR_ASSIGN(String summary, write_image(image));
    return Verdict{.message = std::move(summary)};
  }

  // Everything that a fork would not preserve. The duplicates of the job's descriptors end with it.
  Status capture_shared_state(Interviews interviews, ImageWriter& image) {
    const Cpu* earlier = context_.restart_count != 0 ? &commission_.state.earlier_cpu : nullptr;
    QueueGuard guard(members_);
    Capture capture{.snapshot = {.context = context_,
                                 .host = capture_host(context_.origin.cpu, earlier),
                                 .processes = std::move(interviews.processes)},
                    .processes = std::move(interviews.live),
                    .image = image,
                    .job = &guard};
    capture.evicts = commission_.order.exit;
    capture.epochs = read_open_epochs(log_);
    CR_TRY(capture_descriptors(capture));
    CR_ASSIGN(capture.snapshot.symbols, capture_symbols(capture));
    CR_TRY(capture_memfd_programs(capture));
    CR_TRY(image.flush());
    add_changed_files(capture);
    CR_TRY(sync_remote_files(capture, log_));
    CR_TRY(start_next_epoch(capture, log_));
    renew_temporary_link(context_);
    for (const String& warning : capture.warnings) warn_once(warning);
    for (size_t i = 0; i < members_.size(); i++) {
      memories_.push_back(
          {std::move(capture.processes[i].memory), std::move(interviews.pagemaps[i])});
    }
    snapshot_ = std::move(capture.snapshot);
    to_sync_ = std::move(capture.to_sync);
    file_systems_to_sync_ = std::move(capture.file_systems_to_sync);
    return {};
  }

  // Returns its id, or 0 if the save must stay in the foreground.
  int start_background_writer(ImageWriter& image) {
    Result<Vector<MemoryHandles>> snapshots = snapshot_members(members_);
    if (!snapshots.ok()) return 0;
    // The writer is the leader's child, and is itself the leader's snapshot.
    const long writer =
        forced("no-fork") ? -EAGAIN : fork_snapshot(snapshot_.processes[0].mappings, CLONE_PARENT);
    if (writer != 0) return static_cast<int>(std::max(writer, 0L));

    // The leader hangs up when it runs again. Until then this process would compete for its CPU.
    wait_readable(members_[0].channel.fd(), kLeadersHeadStart);
    members_[0].channel = Channel();
    memories_ = std::move(*snapshots);
    exit_process(finish_in_background(std::move(image)));
  }

  // Returns the writer's exit status.
  int finish_in_background(ImageWriter image) {
    if (!are_all_mapped(snapshot_.processes[0].mappings)) return kWriterNeedsFlags;
    image.keep_in_cache();
    const Result<String> summary = [&]() -> Result<String> {
      CR_ASSIGN(memories_[0], open_own_memory());
      CR_TRY(complete_skimmed_mappings(true));
      return write_image(image);
    }();
    // Dropping the writer frees the replaced image, which is slow; or cleans up, which comes first.
    if (summary.ok()) {
      report_checkpoint(commission_.order, true, *summary);
      return 0;
    }
    { const ImageWriter dropped = std::move(image); }
    if (summary.error().code == kSkimFellShort) return kWriterNeedsFlags;
    if (!has_job_ended()) report_checkpoint(commission_.order, false, summary.error().message);
    return kWriterFailed;
  }

  Status complete_skimmed_mappings(bool is_forked) {
    if (!commission_.skim.was_taken()) return {};
    CR_ASSIGN(const bool is_whole, commission_.skim.complete(snapshot_.processes[0].mappings,
                                                             memories_[0].memory.get(), is_forked));
    if (is_whole) return {};
    return Error{.message = "the job's mappings need a closer look",
                 .code = kSkimFellShort,
                 .transient = true};
  }

  // PAGEMAP_SCAN finds no pages in a process that has died, and reports no error.
  Status check_memories_exist() const {
    for (size_t i = 0; i < members_.size(); i++) {
      uint64_t entry = 0;
      if (members_[i].is_zombie() ||
          sys(SYS_pread64, memories_[i].pagemap.get(), &entry, sizeof entry, 0) == sizeof entry) {
        continue;
      }
      return failure("process ", members_[i].pid,
                     " or its snapshot was killed during the checkpoint");
    }
    return {};
  }

  Result<String> write_image(ImageWriter& image) {
    for (size_t i = 0; i < members_.size(); i++) {
      const MemorySource source{memories_[i].pagemap.get(), memories_[i].memory.get(), i == 0};
      CR_TRY(add_private_memory(snapshot_.processes[i].mappings, source, image));
    }
    CR_TRY(sync_files(to_sync_, file_systems_to_sync_, log_));
    CR_TRY(check_memories_exist());
    CR_ASSIGN(const WriteTotals totals, image.commit(encode(snapshot_)));
    if (!snapshot_.context.journal.empty())
      journal::remove_earlier_epochs(snapshot_.context.journal, String(log_.directory()));
    return cat("saved ", quote(base_name(context_.origin.command[0])), " to ",
               quote(context_.image), " (", human_size(totals.content_bytes), " in memory, ",
               human_size(totals.written_bytes), totals.incremental ? " added" : " on disk", ", ",
               human_duration(monotonic_now() - commission_.started), ")",
               commission_.order.exit ? "; the job exits" : "");
  }

  // They must not take another step, since the image has them as they are now.
  void end_other_members() const {
    for (const TreeMember& member : members_) {
      if (!member.is_zombie() && member.channel.send(kFarewell).ok())
        ignore(member.expect(kStopped));
    }
    for (const TreeMember& member : std::span(members_).subspan(1)) {
      if (!member.is_zombie()) sys(SYS_kill, member.pid, SIGKILL);
    }
    for (const TreeMember& member : std::span(members_).subspan(1)) {
      if (!member.is_zombie()) wait_readable(member.channel.fd(), kMembersLastBreath);
    }
  }

  void release_members(const Verdict& verdict) const {
    stop_again(members_);
    const Bytes encoded = encode(verdict);
    for (const TreeMember& member : members_) {
      if (!member.is_zombie()) ignore(member.channel.send(kVerdict, encoded));
    }
  }

  const Commission& commission_;
  const JobContext& context_;
  Vector<TreeMember> members_;
  Snapshot snapshot_;
  Vector<MemoryHandles> memories_;  // In the members' order.
  Vector<Fd> to_sync_;
  Vector<Fd> file_systems_to_sync_;
  const journal::Log log_ = current_log();
};

}  // namespace

int run_saver(void* commission) {
  const Commission& given = *static_cast<const Commission*>(commission);
  sys(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  if (has_job_ended()) return 0;
  const int kept[] = {given.leader_channel, log_descriptor()};
  become_helper(kept);
  const JobLog log;
  if (log_descriptor() != kept[1] && kept[1] != kept[0]) sys(SYS_close, kept[1]);
  // The thread that leads may be pinned to one CPU.
  allow_cpus(0, given.state.context.inherited.cpus);
  Saver(given).run();
  return 0;
}

}  // namespace cr

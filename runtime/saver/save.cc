#include "runtime/saver/save.h"

#include <algorithm>

#include "ckpt/base/sort_unique.h"
#include "ckpt/job/claim.h"
#include "ckpt/state/descriptors.h"
#include "ckpt/state/files/capture/file_sync.h"
#include "ckpt/state/files/capture/journal_capture.h"
#include "ckpt/state/files/memfd_program.h"
#include "ckpt/state/kind/fd_queries.h"
#include "ckpt/state/memory/private_memory.h"
#include "ckpt/state/paths/moved_directories.h"
#include "ckpt/state/snapshot/host.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/task.h"
#include "restart/ids/namespaces.h"
#include "runtime/core/job.h"
#include "runtime/core/job_log.h"
#include "runtime/saver/queue_guard.h"
#include "runtime/signals/triggers.h"

namespace cr {
namespace {

// The least that the ImageWriter's buffers and dirty pages take, and what the image's tables take
// for each page.
constexpr uint64_t kLeastBufferMemory = 1280 * kKiB;
constexpr uint64_t kTableBytesPerPage = 8;
// A memory fork's task and its copy of the small mappings' page tables.
constexpr uint64_t kMemoryPerFork = 256 * kKiB;
// A killed process holds its files and ports until it has given back its memory.
constexpr int64_t kMemberExitTimeout = 10 * kSecond;
constexpr int64_t kLeadersHeadStart = 5 * kMillisecond;

// The start time of the last run that called probe_namespaces(), so that each run probes only once.
int64_t probed_in_run = 0;

void warn_if_tree_cannot_resume_here(const RunState& state, const Snapshot& snapshot) {
  const bool is_in_namespace = state.keeper == 1;
  if (is_in_namespace || !(state.context.settings.no_pid_cycling || needs_private_ipc(snapshot)) ||
      std::exchange(probed_in_run, state.context.run_started) == state.context.run_started)
    return;
  const Status allowed = probe_namespaces();
  if (allowed.ok()) return;
  log_warning("this host could not resume the job",
              state.context.settings.no_pid_cycling ? " with --no-pid-cycling"
                                                    : " once its System V objects are gone",
              ", since it forbids user namespaces (", allowed.error().message,
              "). Resume it on a host that allows them");
}

uint64_t resident_private_bytes(std::span<const Process> processes) {
  uint64_t bytes = 0;
  for (const Process& process : processes) {
    for (const Mapping& mapping : process.mappings) {
      if (!mapping.shared && !mapping.has(kPristine)) bytes += mapping.resident;
    }
  }
  return bytes;
}

// Estimates how much of the processes' memory differs. It assumes that all share the same pages.
uint64_t estimate_distinct_bytes(std::span<const Process> processes) {
  uint64_t own = 0;
  uint64_t most_shared = 0;
  for (const Process& process : processes) {
    uint64_t shared = 0;
    for (const Mapping& mapping : process.mappings) {
      uint64_t exclusive = mapping.may_share_pages ? 0 : mapping.resident;
      for (const Range run : mapping.exclusive) exclusive += run.size();
      own += exclusive;
      shared += subtract_or_zero(mapping.resident, exclusive);
    }
    most_shared = std::max(most_shared, shared);
  }
  return own + most_shared;
}

SavedPart describe_part(const Snapshot& snapshot) {
  SavedPart part{.processes = static_cast<uint32_t>(snapshot.processes.size())};
  for (const Process& process : snapshot.processes) {
    if (process.rank >= 0) part.ranks.push_back(process.rank);
  }
  sort_and_deduplicate(part.ranks);
  return part;
}

}  // namespace

bool has_job_ended() { return sys(SYS_getppid) != job.pid; }

Save::Save(const SaverArgs& args, const CheckpointRequest& request)
    : args_(args),
      context_(args.state.context),
      is_invitation_(request.is_invitation),
      plan_{.evicts = request.exit} {
  members_.push_back({.pid = job.pid, .channel = Channel(Fd(args.leader_channel))});
}

Status Save::stop() {
  if (context_.spans_nodes()) {
    CR_ASSIGN(agent_, AgentLink::connect(context_.supervisor));
    CR_ASSIGN(plan_, agent_->exchange<SavePlan>(Barrier::kBegun,
                                                SaveRequest{plan_.evicts, is_invitation_}));
  }
  CR_ASSIGN(members_[0].stat, read_stat(job.pid));
  return stop_tree(members_, args_.state.keeper, args_.stop_timeout, store_, budget_);
}

Status Save::capture() {
  CR_TRY(check_claim(context_));
  budget_.set_process_counts(members_.size(), 0);
  CR_ASSIGN(MemberStates states, collect_member_state(members_, args_.state.keeper,
                                                      context_.inherited, store_, budget_));
  if (members_.size() > kMaxProcesses) {
    return failure("the job has more than ", kMaxProcesses,
                   " processes, which is more than an image holds");
  }
  if (agent_) {
    CR_TRY(flush_to_file_servers(states.live, log_));
    CR_TRY(agent_->pass(Barrier::kStopped));
  }
  // The image is opened only now, or its buffers would be in the leader's list of mappings.
  CR_ASSIGN(ImageWriter image, ImageWriter::open(is_head() ? context_.image : plan_.previous_file,
                                                 {context_.settings.compression, has_job_ended,
                                                  plan_.evicts, context_.settings.keep}));
  image_.emplace(std::move(image));
  if (std::ranges::any_of(states.processes, &Process::is_traced))
    image_->require(storage::Feature::kTracedProcesses);
  if (agent_) image_->require(storage::Feature::kSeveralNodes);
  memories_ = std::move(states.memories);
  // With deferred flags, the background writer lists the leader's mappings anew.
  for (size_t i = args_.deferred_flags.is_in_use() ? 1 : 0;
       members_.size() > 1 && i < members_.size(); i++)
    CR_TRY(note_exclusive_pages(states.processes[i].mappings, memories_[i].pagemap.get()));
  CR_TRY(limit_image_buffers(resident_private_bytes(states.processes)));
  Status captured = capture_shared_state(std::move(states));
  CR_TRY(store_.status());
  CR_TRY(std::move(captured));
  if (members_.size() > 1) warn_if_tree_cannot_resume_here(args_.state, snapshot_);
  return agent_ ? agent_->pass(Barrier::kCaptured) : Status();
}

// Sets aside memory for the image's tables, and gives the ImageWriter's buffers at most half of the
// remaining free memory. The other half is left to the job.
Status Save::limit_image_buffers(uint64_t resident) {
  const uint64_t tables =
      (resident + args_.deferred_flags.resident()) / kPageSize * kTableBytesPerPage;
  // The estimate lacks the kernel's cache of the /proc files that were read for each process.
  budget_.discard_estimate();
  // When memory is short, the blocks are four times as large.
  CR_TRY(budget_.spend(kLeastBufferMemory + tables / 4));
  const uint64_t free = subtract_or_zero(budget_.reserve(kUsualBufferMemory + tables), tables);
  const uint64_t buffers = std::min(free / 2, kUsualBufferMemory);
  image_->limit_memory(
      buffers, subtract_or_zero(budget_.room_before_kill(), tables + kLeastBufferMemory + buffers));
  return {};
}

// `states` holds duplicates of the job's descriptors, which are closed when this returns.
Status Save::capture_shared_state(MemberStates states) {
  const Cpu* earlier = context_.restart_count != 0 ? &args_.state.earlier_cpu : nullptr;
  QueueGuard guard(members_, store_);
  CaptureContext capture{.snapshot = {.context = context_,
                                      .host = capture_host(context_.origin.cpu, earlier),
                                      .processes = std::move(states.processes)},
                         .processes = std::move(states.live),
                         .image = *image_,
                         .store = store_,
                         .job = &guard,
                         .agent = agent_ ? &*agent_ : nullptr};
  capture.snapshot.context.settings.force.clear();
  capture.evicts = plan_.evicts;
  capture.has_had_trigger = has_received_trigger();
  capture.epochs = read_open_epochs(log_);
  CR_TRY(capture_descriptors(capture));
  CR_ASSIGN(capture.snapshot.symbols, capture_symbols(capture));
  CR_TRY(capture_memfd_programs(capture));
  CR_TRY(image_->flush());
  image_->close_sources();
  CR_TRY(add_changed_files(capture));
  CR_TRY(sync_remote_files(capture, log_));
  CR_TRY(store_.status());
  CR_TRY(start_next_epoch(capture, log_));
  renew_temporary_link(context_);
  for (const String& warning : capture.warnings) warn_once(warning);
  snapshot_ = std::move(capture.snapshot);
  files_to_sync_ = std::move(capture.to_sync);
  file_systems_to_sync_ = std::move(capture.file_systems_to_sync);
  return {};
}

// Whether a background save is possible. The job may write to every page before the background
// writer has read it, so there must be room for a copy of all private memory.
bool Save::can_fork_memory() {
  // A subreaper's wait() would return the memory fork of a member that ends during the save.
  const auto is_subreaper = [](const Process& process) { return process.attributes.subreaper; };
  if (members_.size() > 1 && std::ranges::any_of(snapshot_.processes, is_subreaper)) return false;
  // The background writer would not inherit the store's threads. Each member takes five descriptors
  // here: its channel, and `mem` and `pagemap` for both itself and its memory fork.
  if (store_.is_in_use() || 5 * std::ssize(members_) > lasting_descriptor_limit()) return false;
  const uint64_t needed = kUsualBufferMemory + members_.size() * kMemoryPerFork +
                          args_.deferred_flags.resident() +
                          resident_private_bytes(snapshot_.processes);
  if (!forced("no-headroom") && needed <= budget_.reserve(needed)) return true;
  budget_.reserve(kUsualBufferMemory);
  return false;
}

std::optional<int> Save::fork_writer() {
  if (!can_fork_memory()) return std::nullopt;
  Result<Vector<MemberMemory>> forks = fork_members_memory(members_);
  if (!forks.ok() || forced("no-fork")) return std::nullopt;
  // The writer is the leader's child, and is itself the leader's memory fork.
  const long writer = fork_memory(snapshot_.processes[0].mappings, CLONE_PARENT);
  if (writer < 0) return std::nullopt;
  if (writer > 0) return static_cast<int>(writer);

  // The leader closes its channel when it runs again. The writer waits briefly for that, so as not
  // to compete with the leader for a CPU.
  wait_readable(members_[0].channel.fd(), kLeadersHeadStart);
  members_[0].channel = Channel();
  memories_ = std::move(*forks);
  is_in_writer_ = true;
  return 0;
}

Status Save::complete_deferred_flags() {
  Vector<Mapping>& mappings = snapshot_.processes[0].mappings;
  bool is_whole = !is_in_writer_ || are_all_mapped(mappings);
  if (is_whole && is_in_writer_) {
    CR_ASSIGN(MemoryHandles own, open_own_memory());
    memories_[0] = {std::move(own.memory), std::move(own.pagemap)};
  }
  if (is_whole && args_.deferred_flags.is_in_use()) {
    CR_ASSIGN(is_whole,
              args_.deferred_flags.complete(mappings, memories_[0].memory.get(), is_in_writer_));
  }
  if (is_whole) return {};
  return Error{.message = "the flags of the job's mappings must be read while it is stopped",
               .code = kFlagsNeededInPause,
               .transient = true};
}

// PAGEMAP_SCAN finds no pages in a process that has died, and reports no error.
Status Save::check_memories_exist() const {
  for (size_t i = 0; i < members_.size(); i++) {
    uint64_t entry = 0;
    if (members_[i].is_zombie() ||
        sys(SYS_pread64, memories_[i].pagemap.get(), &entry, sizeof entry, 0) == sizeof entry) {
      continue;
    }
    return failure("process ", members_[i].pid,
                   " or the fork that held its memory was killed during the checkpoint");
  }
  return {};
}

// The head's memory is written first, at the same time as the other parts.
Status Save::collect_other_parts() {
  CR_TRY(image_->flush());
  CR_ASSIGN(snapshot_.manifest, agent_->exchange<Manifest>(Barrier::kWritten, part_));
  return {};
}

Status Save::write() {
  CR_TRY(complete_deferred_flags());
  if (is_in_writer_) image_->keep_in_cache();
  image_->expect_distinct_bytes(estimate_distinct_bytes(snapshot_.processes));
  PrivateMemoryWriter writer(*image_);
  for (size_t i = 0; i < members_.size(); i++) {
    const MemorySource source{memories_[i].pagemap.get(), memories_[i].memory.get(), i == 0};
    CR_TRY(writer.add(snapshot_.processes[i].mappings, source));
  }
  CR_TRY(check_memories_exist());
  CR_TRY(store_.status());
  if (agent_) part_ = describe_part(snapshot_);
  if (agent_ && is_head()) CR_TRY(collect_other_parts());
  Bytes record = encode(snapshot_);
  snapshot_.processes = Vector<Process>();
  return image_->finish(std::move(record));
}

Status Save::prepare() {
  CR_TRY(sync_files(files_to_sync_, file_systems_to_sync_, log_));
  CR_TRY(store_.status());
  return image_->prepare();
}

// An eviction's image says that the job has changed nothing since. Another node may commit that
// image at any moment now, so the members must end the job if they lose the saver.
Status Save::forbid_running_on() const {
  return plan_.evicts ? QueueGuard(members_, store_).tell_members(kQueuesChanging) : Status();
}

// The other parts commit their files first, but only the head's commit makes them count.
Result<WriteTotals> Save::commit_part() {
  CR_TRY(forbid_running_on());
  CR_ASSIGN(WriteTotals totals,
            is_head() ? image_->commit() : image_->commit_beside(plan_.new_file));
  if (is_head()) {
    ignore(agent_->pass(Barrier::kCommitted));
    for (const SavedPart& part : snapshot_.manifest.parts) {
      totals.content_bytes += part.content_bytes;
      totals.written_bytes += part.written_bytes;
    }
    return totals;
  }
  part_.file = base_name(image_->path());
  part_.header = raw_bytes(image_->header());
  part_.content_bytes = totals.content_bytes;
  part_.written_bytes = totals.written_bytes;
  Status committed = agent_->exchange<Manifest>(Barrier::kWritten, part_);
  if (committed.ok()) committed = agent_->await_release();
  // It is unknown whether the head has committed, so the members must not hear of a failure.
  if (!committed.ok() && committed.error().code == kNodeLost) exit_process(0);
  CR_TRY(std::move(committed));
  return totals;
}

void Save::abort_other_parts(const Error& error) const {
  if (agent_) agent_->abort(error);
}

Result<WriteTotals> Save::commit() {
  CR_TRY(check_claim(context_));
  CR_ASSIGN(const WriteTotals totals, agent_ ? commit_part() : image_->commit());
  if (!snapshot_.context.journal.empty()) {
    journal::remove_earlier_epochs(snapshot_.context.journal, String(log_.directory()),
                                   context_.settings.checkpoints_in_journal());
  }
  return totals;
}

void Save::kill_other_members() const {
  for (const TreeMember& member : members_) {
    if (!member.is_zombie() && member.channel.send(kPrepareToExit).ok())
      ignore(member.expect(kStopped));
  }
  for (const TreeMember& member : std::span(members_).subspan(1)) {
    if (!member.is_zombie()) sys(SYS_kill, member.pid, SIGKILL);
  }
  for (const TreeMember& member : std::span(members_).subspan(1)) {
    if (!member.is_zombie()) wait_readable(member.channel.fd(), kMemberExitTimeout);
  }
}

void Save::release_members(AttemptResult result) const {
  result.lost_writes.assign(lost_writes().begin(), lost_writes().end());
  stop_again(members_);
  const Bytes encoded = encode(result);
  for (const TreeMember& member : members_) {
    if (!member.is_zombie()) ignore(member.channel.send(kResult, encoded));
  }
}

}  // namespace cr

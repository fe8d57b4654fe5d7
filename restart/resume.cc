#include "restart/resume.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>

#include "ckpt/image/io/progress.h"
#include "ckpt/proc/memory_limits.h"
#include "ckpt/state/descriptors.h"
#include "ckpt/state/files/memfd_program.h"
#include "ckpt/state/tty/terminal.h"
#include "ckpt/sys/forced.h"
#include "restart/ids/namespaces.h"
#include "restart/memory/carried_files.h"
#include "restart/prepared_loader.h"
#include "restart/tree/process_tree.h"
#include "restart/tree/time_namespace.h"
#include "restart/tree/turns.h"

namespace cr {
namespace {

// Verifies the checksums of the contents that staging does not read: the job's files, its shared
// memory and the data in its pipes.
Status verify_other_contents(const RestoreContext& restore_context) {
  Vector<bool> staged(restore_context.image.content_count() + size_t{1});
  for (const Process& process : restore_context.snapshot.processes) {
    for (const Mapping& mapping : process.mappings) staged[mapping.content] = true;
  }
  Vector<ContentId> others;
  for (ContentId id = 1; id < staged.size(); id++) {
    if (!staged[id]) others.push_back(id);
  }
  return restore_context.image.verify(others);
}

void warn_of_losses(const Snapshot& snapshot) {
  for (const Process& process : snapshot.processes) {
    for (const String& loss : process.losses) {
      log_warning(quote(process.name), " goes on without ", printable(loss));
    }
  }
}

void log_resumption(const RestoreContext& restore_context) {
  const Snapshot& snapshot = restore_context.snapshot;
  warn_of_losses(snapshot);
  if (restore_context.cycles_pids) {
    log_info("this host forbids user namespaces, so the job's /proc/PID/exe leads to ckpt; only a ",
             "process that reads, opens or executes its own link gets its program");
  }
  const bool has_new_id = !restore_context.keep_ids && own_pid() != snapshot.processes[0].pid;
  log_info("resumed ", quote(base_name(snapshot.context.origin.command[0])), " from ",
           quote(restore_context.image.path()), ", saved ",
           human_duration(read_clock(CLOCK_REALTIME) - snapshot.host.realtime), " ago (restart ",
           restore_context.context.restart_count, ")",
           has_new_id ? cat("; its process id is now ", own_pid()) : String());
}

// The CPU time of each process's children, with that of their descendants.
class ChildUsage {
 public:
  explicit ChildUsage(std::span<const Process> processes) {
    Vector<std::pair<int, size_t>> indexes;
    for (const Process& process : processes) {
      indexes.emplace_back(process.pid, children_.size());
      children_.push_back({process.parent, {process.pid, process.user_time, process.system_time}});
    }
    std::ranges::sort(indexes);
    // A parent precedes its children.
    for (size_t i = children_.size(); i-- > 0;) {
      const Child& child = children_[i];
      if (child.parent == 0) continue;
      const auto parent = std::ranges::lower_bound(indexes, std::pair(child.parent, size_t{0}));
      children_[parent->second].usage.user += child.usage.user;
      children_[parent->second].usage.system += child.usage.system;
    }
    std::ranges::sort(children_, {}, &Child::parent);
  }

  Vector<EarlierChildUsage> of(const Process& parent) const {
    Vector<EarlierChildUsage> found;
    auto child = std::ranges::lower_bound(children_, parent.pid, {}, &Child::parent);
    for (; child != children_.end() && child->parent == parent.pid; ++child)
      found.push_back(child->usage);
    return found;
  }

 private:
  struct Child {
    int parent;
    EarlierChildUsage usage;
  };

  Vector<Child> children_;
};

// What the keeper prepares for all processes of a restart that keeps ids.
struct TreeRestart {
  RestoreBarrier& barrier;
  InheritedMemory& memory;
  const ChildUsage child_usage;
  const Channel& files;   // The end on which the restorers receive their open files.
  ParkedThreads threads;  // Those of the calling process.
};

RunState run_state_for(const RestoreContext& restore_context, const Process& process,
                       const Staging& staging, int keeper, const TreeRestart* tree) {
  return {
      .context = restore_context.context,
      .leader = restore_context.keep_ids ? restore_context.snapshot.processes[0].pid : own_pid(),
      .keeper = keeper,
      .copied_mappings = list_copied_mappings(staging),
      .program = restore_context.relocate(process.program),
      .earlier_cpu = restore_context.snapshot.host.cpu,
      .monotonic_step = monotonic_now() - restore_context.snapshot.host.monotonic,
      .kernel_vdso = staging.kernel_vdso,
      .vector_states = staging.vector_states,
      .child_usage = tree != nullptr ? tree->child_usage.of(process) : Vector<EarlierChildUsage>()};
}

// The memory policy comes first, because a page is placed on a NUMA node when it is first written.
Result<Staging> stage_with_numa_policy(RestoreContext& restore_context, const Process& process,
                                       InheritedMemory* inherited) {
  if (process.threads[0].has_memory_policy) set_thread_policy(process.threads[0].memory_policy);
  return stage_memory(restore_context, process, inherited);
}

// The file that /proc/PID/exe is to lead to. find() runs while the image is still open, and open()
// once the job's descriptors are in place.
struct ProgramSource {
  String path;
  Bytes content;

  static Result<ProgramSource> find(const RestoreContext& restore_context, const Process& process) {
    ProgramSource source;
    if (process.program_content != kNoContent) {
      CR_ASSIGN(source.content, restore_context.image.read_all(process.program_content));
      return source;
    }
    source.path = find_unchanged_program(restore_context, process);
    if (source.path.empty()) warn_of_lost_program(process);
    return source;
  }

  Result<Fd> open(const Process& process) const {
    if (!content.empty()) return make_memfd_program(process, content);
    return path.empty() ? Fd() : open_file(path, O_RDONLY).value_or({});
  }
};

// Restores the state of one process, from its staged memory up to a loader that is ready to be
// entered.
Result<PreparedLoader> prepare_process(const RestoreContext& restore_context,
                                       const Process& process, Staging& staging,
                                       OpenFileNumbers open_files, int keeper,
                                       const TreeRestart* tree) {
  const RestoreBarrier* const barrier = tree != nullptr ? &tree->barrier : nullptr;
  // Changing /proc/PID/exe takes capabilities, which only a restart in namespaces has.
  CR_ASSIGN(const ProgramSource program,
            barrier != nullptr ? ProgramSource::find(restore_context, process) : ProgramSource());
  CR_TRY(finish_staging(staging, restore_context, process, open_files));
  CR_TRY(restore_directory(process.attributes,
                           restore_context.relocate(process.attributes.directory)));
  RunState state = run_state_for(restore_context, process, staging, keeper, tree);
  state.has_wrong_program_link = restore_context.cycles_pids && !program.path.empty();
  if (restore_context.cycles_pids && !program.content.empty()) warn_of_lost_program(process);
  CR_ASSIGN(PreparedLoader loader,
            PreparedLoader::prepare(staging, process, std::move(state), barrier));
  CR_TRY(install_descriptors(restore_context, process, open_files));
  CR_ASSIGN(Fd program_file, program.open(process));
  loader.set_program(std::move(program_file));
  restore_per_thread_attributes(process.attributes);
  CR_TRY(loader.start_threads(restore_context.context.inherited,
                              tree != nullptr ? &tree->threads : nullptr));
  CR_TRY(restore_signal_actions(process.actions));
  CR_TRY(restore_pending_signals(process.pending, process.pid));
  CR_TRY(restore_timers(process.timers, [&](int id) { return loader.new_id(id); }));
  CR_TRY(restore_attributes(process.attributes, restore_context.context.inherited));
  return loader;
}

Result<PreparedLoader> prepare_in_place(RestoreContext& restore_context, int keeper) {
  const Process& process = restore_context.snapshot.processes[0];
  PhaseLog phases("restart");
  raise_descriptor_limit();
  CR_ASSIGN(Staging staging, stage_with_numa_policy(restore_context, process, nullptr));
  CR_TRY(verify_other_contents(restore_context));
  phases.finish("stage memory");

  // Die with the keeper, since the job may leave the process group that a SIGKILL is sent to.
  if (keeper != 0) sys(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  restore_leadership(process);
  take_controlling_terminal(restore_context.snapshot, process).release();
  DescriptorStore own_table(DescriptorStore::kStoreNone);
  CR_ASSIGN(Vector<StoredFd> files, restore_open_files(restore_context, own_table));
  Vector<int> numbers;
  for (StoredFd& file : files) numbers.push_back(file.release());
  phases.finish("restore files");

  CR_ASSIGN(PreparedLoader loader,
            prepare_process(
                restore_context, process, staging, [&](OpenFileId id) { return numbers[id - 1]; },
                keeper, nullptr));
  phases.finish("prepare the loader");
  return loader;
}

// Until its loader has run, a restorer takes memory beside that of its process. If the limit leaves
// no room for that, the processes are restored one after another. The job's files then change
// before all memory is unpacked, so the whole image is verified first.
bool is_memory_short(const RestoreContext& restore_context) {
  constexpr uint64_t kMemoryPerRestorer = 256 * kKiB;
  constexpr uint64_t kMemoryForBuffers = 16 * kMiB;
  const Vector<Process>& processes = restore_context.snapshot.processes;
  if (processes.size() == 1) return false;
  uint64_t needed = kMemoryForBuffers + processes.size() * kMemoryPerRestorer;
  for (const Process& process : processes) needed += unshared_size(restore_context, process);
  return forced("little-memory") ||
         needed > room_before_kill(MemoryGroup::list_own(), {processes.size()});
}

// An estimate for the progress bar. Pages that processes share count once for each.
uint64_t size_to_load(const RestoreContext& restore_context) {
  uint64_t bytes = 0;
  for (ContentId id = 1; id <= restore_context.image.content_count(); id++)
    bytes += restore_context.image.info(id).data_bytes;
  return bytes;
}

Result<PreparedLoader> prepare_tree_process(RestoreContext& restore_context, const Process& process,
                                            const TreeRestart& tree) {
  const size_t index = &process - restore_context.snapshot.processes.data();
  std::optional<Staging> staging;
  tree.barrier.await_turn(index);
  if (!tree.barrier.is_memory_short()) {
    CR_ASSIGN(staging, stage_with_numa_policy(restore_context, process, &tree.memory));
  }
  tree.barrier.give_turn(kKeeper);

  CR_ASSIGN(const auto files, take_open_files(process, index, tree.barrier, tree.files));
  const auto number_of = [&](OpenFileId id) {
    return std::ranges::lower_bound(files, std::pair(id, INT_MIN))->second;
  };

  tree.barrier.await_turn(index);
  if (!staging) {
    CR_ASSIGN(staging, stage_with_numa_policy(restore_context, process, &tree.memory));
  }
  // In a pid namespace, the whole job dies with the keeper.
  if (restore_context.cycles_pids && index == 0) sys(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  return prepare_process(restore_context, process, *staging, number_of, restore_context.keeper,
                         &tree);
}

// Runs in each living process of the tree, and ends in the loader.
[[noreturn]] void resume_tree_process(RestoreContext& restore_context, const Process& process,
                                      const TreeRestart& tree) {
  const Result<PreparedLoader> loader = prepare_tree_process(restore_context, process, tree);
  if (!loader.ok()) tree.barrier.fail(loader.error());
  tree.barrier.give_turn(kKeeper);
  loader->enter();
}

}  // namespace

void enter_namespaces_for_one_process(RestoreContext& restore_context) {
  continue_clocks(restore_context);
  drop_temporary_capabilities();
  restore_context.context.inherited.isolation = read_isolation("/proc/thread-self").value_or({});
}

void warn_of_lost_program(const Process& process) {
  log_warning("/proc/self/exe no longer leads to ", quote(process.program),
              ", which is gone, has changed or cannot start here. The job goes on with its own "
              "copy, but cannot execute itself again by that link");
}

Error resume_in_place(RestoreContext& restore_context, int keeper) {
  const Result<PreparedLoader> loader = prepare_in_place(restore_context, keeper);
  if (!loader.ok()) return loader.error();
  log_resumption(restore_context);
  loader->enter();
}

Result<int> resume_with_kept_ids(RestoreContext& restore_context) {
  const Snapshot& snapshot = restore_context.snapshot;
  raise_descriptor_limit();
  continue_clocks(restore_context);

  PhaseLog phases("restart");  // Only the keeper logs phases.
  CR_TRY(compare_common_files(restore_context));
  restore_context.keeper = own_pid();
  const Vector<PlannedFork> plan = plan_forks(snapshot.processes, [&](int id) {
    return !restore_context.cycles_pids || (id >= PidCounter::kFirstAfterWrap && !is_id_in_use(id));
  });
  CR_ASSIGN(OldIds ids, OldIds::create(restore_context));
  CR_ASSIGN(const FileChannel file_channel, Channel::pair());
  CR_ASSIGN(RestoreBarrier barrier, RestoreBarrier::create(snapshot, plan));
  const storage::SharedProgress progress("resuming", size_to_load(restore_context));
  InheritedMemory memory(restore_context, number_subtrees(plan));
  TreeRestart tree{barrier, memory, ChildUsage(snapshot.processes), file_channel.second};
  // The snapshot takes more memory the larger the tree is, and each fork copies its page tables.
  discard_free_memory();
  pack_into_huge_pages();
  CR_ASSIGN(const Process* self,
            fork_process_tree(snapshot, plan, barrier, memory, ids, tree.threads, file_channel));
  if (self != nullptr) resume_tree_process(restore_context, *self, tree);
  CR_TRY(barrier.await_as_keeper(RestoreBarrier::Stage::kCreatorsInGroups));
  reap_session_founders(plan);
  CR_TRY(receive_terminals(file_channel));
  phases.finish("fork the tree");

  const bool is_short = is_memory_short(restore_context);
  if (is_short) barrier.note_memory_is_short();
  CR_TRY(give_turns(snapshot, barrier, usual_turns_at_once(), [&] {
    return is_short ? restore_context.image.verify_stored_bytes()
                    : verify_other_contents(restore_context);
  }));
  storage::SharedProgress::erase();
  phases.finish(is_short ? "verify the image, as memory is short" : "stage memory");

  CR_TRY(hand_out_open_files(restore_context, barrier, file_channel.first));
  phases.finish("restore files");

  CR_TRY(
      give_turns(snapshot, barrier, is_short ? 1 : usual_turns_at_once(), [] { return Status(); }));
  // The kernel charges the job for a note of each page of the image that it has had to reclaim.
  if (is_short) sys(SYS_fadvise64, restore_context.image.fd(), 0, 0, POSIX_FADV_DONTNEED);
  drop_temporary_capabilities();
  storage::SharedProgress::erase();
  phases.finish("prepare the loader");

  log_resumption(restore_context);
  CR_TRY(barrier.await_loaders());
  phases.finish("run the loader");
  stop_saved_as_stopped(snapshot);
  barrier.release_loaders();
  return snapshot.processes[0].pid;
}

}  // namespace cr

#include "restart/resume.h"

#include <sched.h>
#include <sys/prctl.h>

#include "ckpt/state/descriptors.h"
#include "ckpt/state/files/memfd_program.h"
#include "ckpt/state/tty/terminal.h"
#include "restart/memory/carried_files.h"
#include "restart/prepared_loader.h"
#include "restart/tree/namespaces.h"
#include "restart/tree/process_tree.h"
#include "restart/tree/time_namespace.h"

namespace cr {
namespace {

// Verifies the checksums of the contents that staging does not read: the job's files, its shared
// memory and the data in its pipes.
Status verify_other_contents(const RestoreContext& restoration) {
  Vector<bool> staged(restoration.image.content_count() + size_t{1});
  for (const Process& process : restoration.snapshot.processes) {
    for (const Mapping& mapping : process.mappings) staged[mapping.content] = true;
  }
  Vector<ContentId> others;
  for (ContentId id = 1; id < staged.size(); id++) {
    if (!staged[id]) others.push_back(id);
  }
  return restoration.image.verify(others);
}

void warn_of_losses(const Snapshot& snapshot) {
  for (const Process& process : snapshot.processes) {
    for (const String& loss : process.losses) {
      log_warning(quote(process.name), " goes on without ", printable(loss));
    }
  }
}

void log_resumption(const RestoreContext& restoration) {
  const Snapshot& snapshot = restoration.snapshot;
  warn_of_losses(snapshot);
  const bool has_new_id = !restoration.keep_ids && own_pid() != snapshot.processes[0].pid;
  log_info("resumed ", quote(base_name(snapshot.context.origin.command[0])), " from ",
           quote(restoration.image.path()), ", saved ",
           human_duration(read_clock(CLOCK_REALTIME) - snapshot.host.realtime), " ago (restart ",
           restoration.context.restart_count, ")",
           has_new_id ? cat("; its process id is now ", own_pid()) : String());
}

Vector<EarlierChildUsage> sum_child_usage(const Snapshot& snapshot, const Process& parent) {
  Vector<EarlierChildUsage> sums;
  Vector<std::pair<int, size_t>> descendants;  // Each with the index of the sum that it adds to.
  // A parent precedes its children.
  for (const Process& process : snapshot.processes) {
    const auto ancestor =
        std::ranges::find(descendants, process.parent, &std::pair<int, size_t>::first);
    if (process.parent != parent.pid && ancestor == descendants.end()) continue;
    const size_t index = ancestor != descendants.end() ? ancestor->second : sums.size();
    if (index == sums.size()) sums.push_back({process.pid});
    sums[index].user += process.user_time;
    sums[index].system += process.system_time;
    descendants.emplace_back(process.pid, index);
  }
  return sums;
}

RunState run_state_for(const RestoreContext& restoration, const Process& process,
                       const Staging& staging, int keeper) {
  return {.context = restoration.context,
          .leader = restoration.keep_ids ? restoration.snapshot.processes[0].pid : own_pid(),
          .keeper = keeper,
          .copied_mappings = list_copied_mappings(staging),
          .program = restoration.relocate(process.program),
          .earlier_cpu = restoration.snapshot.host.cpu,
          .monotonic_step = monotonic_now() - restoration.snapshot.host.monotonic,
          .kernel_vdso = staging.kernel_vdso,
          .vector_states = staging.vector_states,
          .child_usage = sum_child_usage(restoration.snapshot, process)};
}

// The memory policy comes first, because a page is placed on a NUMA node when it is first written.
Result<Staging> stage_with_numa_policy(const RestoreContext& restoration, const Process& process) {
  if (process.threads[0].has_memory_policy) set_thread_policy(process.threads[0].memory_policy);
  return stage_memory(restoration, process);
}

// The file that /proc/PID/exe is to lead to. find() runs while the image is still open, and open()
// once the job's descriptors are in place.
struct ProgramSource {
  String path;
  Bytes content;

  static Result<ProgramSource> find(const RestoreContext& restoration, const Process& process) {
    ProgramSource source;
    if (process.program_content != kNoContent) {
      CR_ASSIGN(source.content, restoration.image.read_all(process.program_content));
      return source;
    }
    source.path = find_unchanged_program(restoration, process);
    if (source.path.empty()) warn_of_lost_program(process);
    return source;
  }

  Result<Fd> open(const Process& process) const {
    if (!content.empty()) return make_memfd_program(process, content);
    return path.empty() ? Fd() : open_file(path, O_RDONLY).value_or({});
  }
};

// Restores the state of one process, from its staged memory up to a loader that is ready to be
// entered. The process must have its own descriptor table.
Result<PreparedLoader> prepare_process(const RestoreContext& restoration, const Process& process,
                                       Staging& staging, std::span<const int> open_files,
                                       int keeper, const RestoreBarrier* barrier) {
  // Changing /proc/PID/exe takes capabilities, which only a restart that keeps ids has.
  CR_ASSIGN(const ProgramSource program,
            barrier != nullptr ? ProgramSource::find(restoration, process) : ProgramSource());
  CR_TRY(finish_staging(staging, restoration, process, open_files));
  CR_TRY(restore_directory(process.attributes, restoration.relocate(process.attributes.directory)));
  CR_ASSIGN(PreparedLoader loader,
            PreparedLoader::prepare(staging, process,
                                    run_state_for(restoration, process, staging, keeper), barrier));
  CR_TRY(install_descriptors(restoration, process, open_files));
  CR_ASSIGN(Fd program_file, program.open(process));
  loader.set_program(std::move(program_file));
  restore_per_thread_attributes(process.attributes);
  CR_TRY(loader.start_threads(restoration.context.inherited));
  CR_TRY(restore_signal_actions(process.actions));
  CR_TRY(restore_pending_signals(process.pending, process.pid));
  CR_TRY(restore_timers(process.timers, [&](int id) { return loader.new_id(id); }));
  CR_TRY(restore_attributes(process.attributes, restoration.context.inherited));
  return loader;
}

Result<PreparedLoader> prepare_in_place(RestoreContext& restoration, int keeper) {
  const Process& process = restoration.snapshot.processes[0];
  PhaseLog phases("restart");
  raise_descriptor_limit();
  CR_ASSIGN(Staging staging, stage_with_numa_policy(restoration, process));
  restoration.comparison_channel = Channel();
  CR_TRY(verify_other_contents(restoration));
  phases.finish("stage memory");

  // Die with the keeper, since the job may leave the process group that a SIGKILL is sent to.
  if (keeper != 0) sys(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  restore_leadership(process);
  take_controlling_terminal(restoration.snapshot, process);
  CR_ASSIGN(Vector<Fd> files, restore_open_files(restoration));
  Vector<int> numbers;
  for (Fd& file : files) numbers.push_back(file.release());
  phases.finish("restore files");

  CR_ASSIGN(PreparedLoader loader,
            prepare_process(restoration, process, staging, numbers, keeper, nullptr));
  phases.finish("prepare the loader");
  return loader;
}

Result<PreparedLoader> prepare_tree_process(const RestoreContext& restoration,
                                            const Process& process, RestoreBarrier& barrier) {
  CR_ASSIGN(Staging staging, stage_with_numa_policy(restoration, process));
  barrier.arrive(RestoreBarrier::Stage::kMemoryStaged);
  barrier.await(RestoreBarrier::Stage::kFilesOpened);
  CR_TRY(check(sys(SYS_unshare, CLONE_FILES), "cannot copy the descriptor table"));
  barrier.arrive(RestoreBarrier::Stage::kFilesUnshared);
  // The image reader's worker threads have exited by now, so they hold no id that a thread needs.
  return prepare_process(restoration, process, staging, barrier.open_files(), 1, &barrier);
}

// Runs in the keeper. Opens the job's files in the shared descriptor table, and keeps them open
// until every process has its own copy of the table.
Status open_files_for_tree(const RestoreContext& restoration, RestoreBarrier& barrier) {
  CR_ASSIGN(const Vector<Fd> files, restore_open_files(restoration));
  for (size_t i = 0; i < files.size(); i++) barrier.open_files()[i] = files[i].get();
  barrier.arrive(RestoreBarrier::Stage::kFilesOpened);
  return barrier.await_as_keeper(RestoreBarrier::Stage::kFilesUnshared);
}

// Runs in each living process of the tree, and ends in the loader.
[[noreturn]] void resume_tree_process(const RestoreContext& restoration, const Process& process,
                                      RestoreBarrier& barrier) {
  const Result<PreparedLoader> loader = prepare_tree_process(restoration, process, barrier);
  if (!loader.ok()) barrier.fail(loader.error());
  barrier.arrive(RestoreBarrier::Stage::kReady);
  loader->enter();
}

}  // namespace

void enter_namespaces_for_one_process(RestoreContext& restoration) {
  continue_clocks(restoration);
  drop_temporary_capabilities();
  restoration.context.inherited.isolation = read_isolation("/proc/thread-self").value_or({});
}

void warn_of_lost_program(const Process& process) {
  log_warning("/proc/self/exe no longer leads to ", quote(process.program),
              ", which is gone, has changed or cannot start here. The job goes on with its own "
              "copy, but cannot execute itself again by that link");
}

Error resume_in_place(RestoreContext& restoration, int keeper) {
  const Result<PreparedLoader> loader = prepare_in_place(restoration, keeper);
  if (!loader.ok()) return loader.error();
  log_resumption(restoration);
  loader->enter();
}

Result<int> resume_with_kept_ids(RestoreContext& restoration) {
  const Snapshot& snapshot = restoration.snapshot;
  raise_descriptor_limit();
  continue_clocks(restoration);

  PhaseLog phases("restart");  // Only the keeper logs phases.
  CR_ASSIGN(RestoreBarrier barrier, RestoreBarrier::create(snapshot));
  CR_ASSIGN(const Process* self, fork_process_tree(snapshot, barrier));
  if (self != nullptr) resume_tree_process(restoration, *self, barrier);
  CR_TRY(barrier.await_as_keeper(RestoreBarrier::Stage::kFoundersInGroups));
  reap_session_founders(snapshot);
  phases.finish("fork the tree");

  CR_TRY(verify_other_contents(restoration));
  CR_TRY(barrier.await_as_keeper(RestoreBarrier::Stage::kMemoryStaged));
  phases.finish("stage memory");

  CR_TRY(open_files_for_tree(restoration, barrier));
  phases.finish("restore files");

  CR_TRY(barrier.await_as_keeper(RestoreBarrier::Stage::kReady));
  continue_ids_after(highest_id(snapshot));
  drop_temporary_capabilities();
  phases.finish("prepare the loader");

  log_resumption(restoration);
  CR_TRY(barrier.await_loaders());
  phases.finish("run the loader");
  stop_saved_as_stopped(snapshot);
  barrier.release_loaders();
  return snapshot.processes[0].pid;
}

}  // namespace cr

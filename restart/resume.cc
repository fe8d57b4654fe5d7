#include "restart/resume.h"

#include <sched.h>
#include <sys/prctl.h>

#include "ckpt/state/descriptors.h"
#include "ckpt/state/objects/terminal.h"
#include "restart/carried_files.h"
#include "restart/clocks.h"
#include "restart/family.h"
#include "restart/loader_call.h"
#include "restart/namespaces.h"

namespace cr {
namespace {

void keep_clocks_from_running_backwards(Restoration& restoration) {
  const Host& saved = restoration.snapshot.host;
  if (!clocks_are_behind(saved)) return;
  const int64_t run_time = monotonic_now() - restoration.context.run_started;
  const Status entered = enter_time_namespace(saved);
  // Otherwise --every and --stop-after would take the clock's leap for time that the job has run.
  restoration.context.run_started = monotonic_now() - run_time;
  if (entered.ok()) return;
  log_warning("this host's monotonic clock is ", human_duration(saved.monotonic - monotonic_now()),
              " behind the job's, and a time namespace would have mended that (",
              entered.error().message,
              "). Timed waits end early now, and the job may measure a negative interval");
}

// Checks what staging does not: the job's files, shared memory and the data in its pipes.
Status verify_other_contents(const Restoration& restoration) {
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

void log_resumption(const Restoration& restoration) {
  const Snapshot& snapshot = restoration.snapshot;
  log_info("resumed ", quote(base_name(snapshot.context.origin.command[0])), " from ",
           quote(restoration.image.path()), ", saved ",
           human_duration(read_clock(CLOCK_REALTIME) - snapshot.host.realtime), " ago (restart ",
           restoration.context.restart_count, ")");
}

RunState run_state_for(const Restoration& restoration, const Process& process,
                       const Staging& staging, int keeper) {
  return {.context = restoration.context,
          .leader = restoration.keep_ids ? restoration.snapshot.processes[0].pid : own_pid(),
          .keeper = keeper,
          .stand_ins = list_stand_ins(staging),
          .program = restoration.relocate(process.program),
          .earlier_cpu = restoration.snapshot.host.cpu,
          .monotonic_step = monotonic_now() - restoration.snapshot.host.monotonic,
          .kernel_vdso = staging.kernel_vdso,
          .vector_states = staging.vector_states};
}

// Everything between staging and the loader. The process has a descriptor table of its own.
Result<LoaderCall> furnish(const Restoration& restoration, const Process& process, Staging& staging,
                           std::span<const int> open_files, int keeper, const Crew* crew) {
  const String program = crew != nullptr ? find_unchanged_program(restoration, process) : String();
  CR_TRY(finish_staging(staging, restoration, process, open_files));
  CR_TRY(restore_directory(process.attributes, restoration.relocate(process.attributes.directory)));
  CR_ASSIGN(LoaderCall loader,
            LoaderCall::prepare(staging, process,
                                run_state_for(restoration, process, staging, keeper), crew));
  CR_TRY(install_descriptors(restoration, process, open_files));
  if (!program.empty()) loader.set_program(open_file(program, O_RDONLY).value_or({}));
  restore_heritable_attributes(process.attributes);
  CR_TRY(loader.start_threads(restoration.context.inherited));
  CR_TRY(restore_signal_actions(process.actions));
  CR_TRY(restore_pending_signals(process.pending, process.pid));
  CR_TRY(restore_timers(process.timers, [&](int id) { return loader.new_id(id); }));
  CR_TRY(restore_attributes(process.attributes, restoration.context.inherited));
  return loader;
}

Result<LoaderCall> prepare_in_place(Restoration& restoration, int keeper) {
  const Process& process = restoration.snapshot.processes[0];
  raise_descriptor_limit();
  keep_clocks_from_running_backwards(restoration);
  CR_ASSIGN(Staging staging, stage_memory(restoration, process));
  restoration.scout = Channel();
  CR_TRY(verify_other_contents(restoration));
  // The job may leave the group that a SIGKILL is sent to.
  if (keeper != 0) sys(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  restore_leadership(process);
  take_controlling_terminal(restoration.snapshot, process);
  CR_ASSIGN(Vector<Fd> files, restore_open_files(restoration));
  Vector<int> numbers;
  for (Fd& file : files) numbers.push_back(file.release());
  return furnish(restoration, process, staging, numbers, keeper, nullptr);
}

Result<LoaderCall> prepare_in_crew(const Restoration& restoration, const Process& process,
                                   Crew& crew) {
  CR_ASSIGN(Staging staging, stage_memory(restoration, process));
  crew.arrive(Crew::Stage::kStaged);
  crew.await(Crew::Stage::kOpened);
  CR_TRY(check(sys(SYS_unshare, CLONE_FILES), "cannot copy the descriptor table"));
  crew.arrive(Crew::Stage::kDetached);
  // The reader's workers have come and gone by now, so no id that a thread needs is taken.
  return furnish(restoration, process, staging, crew.open_files(), 1, &crew);
}

// The keeper's part.
Status provide_files(const Restoration& restoration, Crew& crew) {
  CR_TRY(crew.oversee(Crew::Stage::kGrouped));
  CR_TRY(verify_other_contents(restoration));
  CR_TRY(crew.oversee(Crew::Stage::kStaged));
  CR_ASSIGN(const Vector<Fd> files, restore_open_files(restoration));
  for (size_t i = 0; i < files.size(); i++) crew.open_files()[i] = files[i].get();
  crew.arrive(Crew::Stage::kOpened);
  return crew.oversee(Crew::Stage::kDetached);
}

}  // namespace

Error resume_in_place(Restoration& restoration, int keeper) {
  const Result<LoaderCall> loader = prepare_in_place(restoration, keeper);
  if (!loader.ok()) return loader.error();
  log_resumption(restoration);
  loader->enter();
}

Result<int> resume_with_kept_ids(Restoration& restoration) {
  const Snapshot& snapshot = restoration.snapshot;
  raise_descriptor_limit();
  keep_clocks_from_running_backwards(restoration);
  CR_ASSIGN(Crew crew, Crew::assemble(snapshot));
  CR_ASSIGN(const Process* self, fork_family(snapshot, crew));
  if (self != nullptr) {
    const Result<LoaderCall> loader = prepare_in_crew(restoration, *self, crew);
    if (!loader.ok()) crew.fail(loader.error());
    crew.arrive(Crew::Stage::kReady);
    loader->enter();
  }
  CR_TRY(provide_files(restoration, crew));
  CR_TRY(crew.oversee(Crew::Stage::kReady));
  continue_ids_after(highest_id(snapshot));
  log_resumption(restoration);
  CR_TRY(crew.release_loaders());
  return snapshot.processes[0].pid;
}

}  // namespace cr

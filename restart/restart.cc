#include "restart/restart.h"

#include <sys/prctl.h>

#include <algorithm>

#include "ckpt/job/inheritance.h"
#include "ckpt/job/user_variables.h"
#include "ckpt/protocol/tracing.h"
#include "ckpt/state/descriptors.h"
#include "ckpt/state/files/common/saved_file.h"
#include "ckpt/state/files/undo/planned_changes.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/strict_lookups.h"
#include "ckpt/sys/task.h"
#include "restart/ids/namespaces.h"
#include "restart/older_images.h"
#include "restart/restorer.h"
#include "restart/resume.h"
#include "restart/tree/process_tree.h"

namespace cr {
namespace {

// Resuming an image runs whatever code is in it, so an image that anyone else could have written is
// refused.
Status check_owner(const ImageReader& image) {
  CR_ASSIGN(const FileStatus status, status_of(image.fd()));
  if (status.st_uid != sys(SYS_geteuid)) {
    return failure(quote(image.path()), " belongs to user ", status.st_uid,
                   ", and resuming it would run that user's code as yours; if you trust it, use "
                   "--allow owner");
  }
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return failure("other users can write to ", quote(image.path()),
                   "; if you trust it, chmod 600 it or use --allow owner");
  }
  return {};
}

Status check_kernel() {
  unsigned size = 0;
  if (!forced("no-mm-map") && sys(SYS_prctl, PR_SET_MM, PR_SET_MM_MAP_SIZE, &size, 0, 0) == 0)
    return {};
  return wrong_host(
      "this kernel cannot give the job its heap back, as it lacks CONFIG_CHECKPOINT_RESTORE "
      "or forbids PR_SET_MM; resume on another host");
}

Status check_directories(const RestoreContext& restore_context) {
  for (const Process& process : restore_context.snapshot.processes) {
    if (process.zombie || process.attributes.directory_deleted) continue;
    const String directory = restore_context.relocate(process.attributes.directory);
    const long result = sys(SYS_faccessat, AT_FDCWD, cat(directory, "/.").c_str(), X_OK);
    if (result < 0 && will_be_recreated(directory, restore_context)) continue;
    CR_TRY(
        check(result, "the job works in ", quote(directory), ", which must be there to resume it"));
  }
  return {};
}

// Sets restore_context.cycles_pids, if the job needs its ids and cannot have namespaces.
Status check_ids_can_be_kept(RestoreContext& restore_context, bool needed) {
  const Snapshot& snapshot = restore_context.snapshot;
  if (snapshot.processes[0].pid == 1) {
    return wrong_host("its first process had the id 1; start it with ckpt run next time");
  }
  const Status allowed = probe_namespaces(highest_id(snapshot));
  if (allowed.ok()) return {};
  if (allowed.error().code == ERANGE) return wrong_host(allowed.error().message);
  const String forbidden = cat("this host forbids user namespaces (", allowed.error().message, ')');
  if (!needed) return wrong_host(forbidden, "; give --ids keep to take the ids back without them");
  if (restore_context.context.settings.no_pid_cycling) {
    return wrong_host(forbidden, ", and --no-pid-cycling rules out the other way; resume without ",
                      "that option or on another host");
  }
  const Status possible = check_pid_cycling(snapshot);
  restore_context.cycles_pids = possible.ok();
  if (possible.ok()) return {};
  return wrong_host("this host forbids user namespaces, and ", possible.error().message);
}

bool has_traced_process(const Snapshot& snapshot) {
  return std::ranges::any_of(snapshot.processes, &Process::is_traced);
}

Status check_tracing(const Snapshot& snapshot) {
  const Status allowed = has_traced_process(snapshot) ? probe_tracing() : Status();
  if (allowed.ok()) return {};
  return wrong_host("the job has a static or attached program, which ckpt must trace, but ",
                    allowed.error().message);
}

// A tree needs its old ids, and is refused if it cannot have them. So does a traced program, in
// which no wrapper translates them, and a part, whose keeper must restore its files. Any other
// single process keeps its ids only if it has state that is restored better in new namespaces, and
// goes on with a warning if that is not possible.
Result<bool> choose_to_keep_ids(RestoreContext& restore_context) {
  const Snapshot& snapshot = restore_context.snapshot;
  const IdPolicy policy = restore_context.context.settings.ids;
  const size_t processes = snapshot.processes.size();
  if (policy == IdPolicy::kNew && processes > 1) {
    return wrong_host("the job is a tree of ", processes,
                      " processes, which need their old ids; resume it without --ids new");
  }
  const bool is_traced = has_traced_process(snapshot);
  if (policy == IdPolicy::kNew && is_traced) {
    return wrong_host(
        "a static or attached program needs its old ids; resume it without --ids new");
  }
  const bool needed =
      processes > 1 || is_traced || policy == IdPolicy::kKeep || snapshot.context.spans_nodes();
  const Process& leader = snapshot.processes[0];
  const bool wanted = leader.threads.size() > 1 || leader.threads[0].tid != leader.pid ||
                      leader.attributes.has_mutexes_that_need_ids || needs_private_ipc(snapshot) ||
                      leader.program_content != kNoContent ||
                      snapshot.context.terminal_changes.foreground != 0;
  if (!needed && (policy == IdPolicy::kNew || !wanted)) return false;

  const Status possible = check_ids_can_be_kept(restore_context, needed);
  if (possible.ok()) return true;
  if (needed) {
    return wrong_host(processes > 1 ? "cannot resume a tree of processes without their old ids: "
                                    : "cannot keep the job's ids: ",
                      possible.error().message,
                      processes > 1 || is_traced ? "" : ", or use --ids new");
  }
  log_warning("the job gets new process and thread ids, so any that it has stored are stale: ",
              possible.error().message, ", or accept that with --ids new");
  return false;
}

bool has_been_replaced(const ImageReader& image) {
  const Fd file = open_file(image.path(), O_RDONLY | O_NONBLOCK).value_or({});
  const auto header =
      storage::read_header(file.get(), image.path(), storage::simd_ops_for_this_cpu());
  return header.ok() && header->checksum != image.header().checksum;
}

// The options saved in the image are ignored here, because the image is not trusted yet.
Result<Snapshot> read_trusted_snapshot(ImageReader& image, const Invocation& invocation) {
  CR_ASSIGN(const Settings given,
            parse_settings(invocation.options, invocation.launcher, invocation.environment));
  apply_diagnostics(given);
  if (!given.allow.owner) CR_TRY(check_owner(image));
  CR_ASSIGN(Snapshot snapshot, read_snapshot(image));
  image.forget_record();
  return snapshot;
}

Status make_new_context(RestoreContext& restore_context, const Invocation& invocation,
                        const String& own_image) {
  const JobContext& saved = restore_context.snapshot.context;
  JobContext& context = restore_context.context;
  CR_ASSIGN(context, resumed_context(invocation, saved, own_image));
  apply_diagnostics(context.settings);
  follow_moved_directories(context, saved, own_image, invocation.environment);
  context.inherited.moved_cpus = plan_cpu_moves(saved.inherited, context.inherited.cpus);
  return {};
}

Status open_journal(RestoreContext& restore_context, Purpose purpose) {
  const StrictLookups strict;
  restore_context.journal = find_journal(restore_context);
  if (purpose == Purpose::kResume && !restore_context.journal.epoch_in_use.empty()) {
    CR_TRY(wait_for_earlier_run(restore_context, restore_context.journal));
    restore_context.journal = find_journal(restore_context);
  }
  if (purpose == Purpose::kResume && restore_context.context.part.index != 0 &&
      wait_for_dying_part(restore_context.journal))
    restore_context.journal = find_journal(restore_context);
  restore_context.context.journal = restore_context.journal.next_epoch;
  return {};
}

}  // namespace

Result<RestoreContext> open_for_restart(const String& image_path, const Invocation& invocation,
                                        Purpose purpose) {
  PhaseLog phases("restart");
  CR_ASSIGN(ImageReader image, ImageReader::open(image_path));
  CR_ASSIGN(Snapshot snapshot, read_trusted_snapshot(image, invocation));
  if (snapshot.context.part.index != 0) {
    return failure(quote(image_path), " is only one node's part of a job; resume ",
                   quote(snapshot.context.part.head_image));
  }
  RestoreContext restore_context{.image = std::move(image), .snapshot = std::move(snapshot)};
  const Vector<String>& newer = restore_context.newer_images =
      find_newer_images(image_path, restore_context.snapshot.context, invocation.is_image_kept);
  CR_TRY(make_new_context(restore_context, invocation, newer.empty() ? image_path : newer[0]));
  CR_TRY(open_journal(restore_context, purpose));
  // An earlier run that was just killed may have committed one more image meanwhile. The journal
  // then belongs to that newer image, so start again with it.
  if (purpose == Purpose::kResume && restore_context.journal.epoch_in_use.empty() &&
      has_been_replaced(restore_context.image))
    return open_for_restart(image_path, invocation, purpose);
  if (purpose == Purpose::kResume)
    warn_of_changed_variables(restore_context.context.origin.variables, invocation.environment);
  phases.finish("open");
  return restore_context;
}

Result<RestoreContext> open_part_for_restart(ImageReader image, const String& image_path,
                                             const String& head_image, const Invocation& invocation,
                                             bool is_kept) {
  CR_ASSIGN(Snapshot snapshot, read_trusted_snapshot(image, invocation));
  RestoreContext restore_context{.image = std::move(image), .snapshot = std::move(snapshot)};
  if (is_kept) restore_context.newer_images = {image_path};
  CR_TRY(make_new_context(restore_context, invocation, image_path));
  restore_context.context.part.head_image = head_image;
  CR_TRY(open_journal(restore_context, Purpose::kResume));
  return restore_context;
}

Status check_restart(RestoreContext& restore_context) {
  PhaseLog phases("restart");
  const Settings& settings = restore_context.context.settings;
  CR_TRY(check_kernel());
  CR_TRY(check_tracing(restore_context.snapshot));
  if (!settings.allow.cpu) CR_TRY(check_cpu(restore_context.snapshot.host.cpu));
  CR_ASSIGN(restore_context.keep_ids, choose_to_keep_ids(restore_context));
  CR_TRY(check_undo(restore_context, restore_context.journal));
  const Attributes& leader = restore_context.snapshot.processes[0].attributes;
  if (!restore_context.keep_ids && leader.has_mutexes_that_need_ids) {
    log_warning(
        "the job gets new thread ids, so a robust mutex may miss its owner's death and a "
        "priority-inheritance mutex may hang; --ids keep avoids that");
  }
  if (restore_context.context.spans_nodes() && has_traced_process(restore_context.snapshot)) {
    log_warning(
        "ckpt cannot translate the addresses of a static program, so on other nodes than its "
        "first ",
        "it cannot make new connections to the job's other processes");
  }
  if (restore_context.cycles_pids && restore_context.snapshot.context.settings.keep == 0) {
    log_warning(
        "the job was started by an older ckpt, so here its /proc/self/exe leads to ckpt. If ",
        "it needs that link, resume it on a host that allows user namespaces");
  }
  if (settings.keep > 1 && restore_context.snapshot.context.settings.keep == 0) {
    log_warning("the job was started by an older ckpt, and keeps only its last checkpoint; for an ",
                "older one, copy the image after an eviction");
  }
  CR_TRY(check_directories(restore_context));
  CR_TRY(check_descriptors(restore_context));
  phases.finish("check");
  return {};
}

Result<JobEnd> resume_supervised(RestoreContext& restore_context) {
  CR_TRY(displace_newer_images(restore_context));
  const auto fork_keeper = [&]() -> Result<int> {
    if (restore_context.has_namespaces())
      return fork_into_namespaces(needs_private_ipc(restore_context.snapshot),
                                  highest_id(restore_context.snapshot));
    const long keeper = raw_fork(SIGCHLD);
    CR_TRY(check(keeper, "cannot start a process for the job"));
    return static_cast<int>(keeper);
  };
  const auto start_leader = [&](SignalSet /*caller_mask*/) {
    return restore_context.keep_ids ? resume_with_kept_ids(restore_context)
                                    : start_restorer(restore_context);
  };
  const auto free_memory = [&] {
    restore_context.snapshot = {};
    restore_context.image.forget_contents();
    discard_free_memory();
  };
  return supervise(restore_context.context, {fork_keeper, start_leader, free_memory});
}

Error resume_here(RestoreContext& restore_context) {
  if (restore_context.context.spans_nodes())
    return failure("the job spans nodes; resume it with 'ckpt restart'");
  const SignalsBlocked blocked;
  if (!restore_context.keep_ids) {
    CR_TRY(displace_newer_images(restore_context));
    enter_namespaces_for_one_process(restore_context);
    return resume_in_place(restore_context, 0);
  }
  CR_ASSIGN(const JobEnd end, resume_supervised(restore_context));
  exit_like_job(end, restore_context.context);
}

}  // namespace cr

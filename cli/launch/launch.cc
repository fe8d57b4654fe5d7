#include "cli/launch/launch.h"

#include <unistd.h>

#include "cli/launch/image_choice.h"
#include "cli/launch/image_removal.h"
#include "cli/launch/installation.h"
#include "cli/launch/slurm_watcher.h"
#include "restart/restart.h"

namespace cr {
namespace {

// A shell or a JVM that starts under nohup installs no SIGHUP handler, but one that is resumed
// under nohup still has the handler from its first start.
void warn_of_hangup_handler(const RestoreContext& restore_context) {
  const Settings& settings = restore_context.context.settings;
  if (get_action(SIGHUP).handler != kIgnoreHandler ||
      has_signal(settings.evict_on | settings.save_on, SIGHUP)) {
    return;
  }
  for (const Process& process : restore_context.snapshot.processes) {
    for (const SignalAction& saved : process.actions) {
      if (saved.signal != SIGHUP || saved.action.handler <= kIgnoreHandler) continue;
      return log_warning(quote(process.name),
                         " has a handler for SIGHUP, which nohup does not take away; to keep a "
                         "hangup from it, resume with setsid or with --save-on HUP,USR2");
    }
  }
}

}  // namespace

Result<Launch> begin_launch(Invocation invocation) {
  Launch launch{.invocation = std::move(invocation)};
  const Vector<Option>& options = launch.invocation.options;
  CR_ASSIGN(launch.settings, parse_settings(options, Launcher::kCommand, environ));
  CR_TRY(check_agreement(options));
  apply_diagnostics(launch.settings);

  launch.caller_mask =
      change_signal_mask(SIG_BLOCK, launch.settings.evict_on | launch.settings.save_on);
  launch.caller_child_action = get_action(SIGCHLD);
  mark_as_job();
  return launch;
}

Result<JobEnd> resume_job(RestoreContext& restore_context, const Launch& launch,
                          JobRecorder* recorder, JobNodes& nodes) {
  if (!restore_context.context.spans_nodes()) return resume_part(restore_context, recorder);
  const Settings& settings = restore_context.context.settings;
  change_signal_mask(SIG_BLOCK, settings.evict_on | settings.save_on);
  const Status resumed = nodes.resume(restore_context, launch.invocation.options);
  return nodes.finish(resumed.ok() ? resume_part(restore_context, recorder) : resumed.error());
}

Result<JobEnd> resume_part(RestoreContext& restore_context, JobRecorder* recorder) {
  JobContext& context = restore_context.context;
  apply_diagnostics(context.settings);
  change_signal_mask(SIG_BLOCK, context.settings.evict_on | context.settings.save_on);
  CR_ASSIGN(context.runtime_library, preloadable_runtime());
  CR_TRY(check_restart(restore_context));
  warn_of_hangup_handler(restore_context);
  if (recorder != nullptr) {
    CR_TRY(check_names_of_older_images(context.image, context.settings.keep));
    // With a lower --keep, the next checkpoint drops the journal of these images.
    if (restore_context.newer_images.empty()) {
      CR_TRY(remove_older_images(context.image, context.settings.keep, recorder->record().keep));
    }
    recorder->begin_run(context);
  }
  start_slurm_watcher(context);
  return resume_supervised(restore_context);
}

}  // namespace cr

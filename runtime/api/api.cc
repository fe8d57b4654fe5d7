// The functions of ckpt.h.
#include "runtime/api/api.h"

#include <dlfcn.h>
#include <sys/mman.h>

#pragma GCC visibility push(default)
#include <ckpt.h>
#include <sys/auxv.h>
#pragma GCC visibility pop

#include "restart/restart.h"
#include "runtime/control/api_calls.h"
#include "runtime/core/last_error.h"
#include "runtime/core/program_link.h"
#include "runtime/member/excluded_memory.h"
#include "runtime/member/member.h"
#include "runtime/requests/requests.h"
#include "runtime/requests/user_hooks.h"

// A program with libckpt.a that runs under `ckpt run` has two runtimes, and the preloaded runtime
// is in charge. This macro passes a call on to it.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define CR_DEFER_TO_PRELOADED(function, ...) \
  if (job.is_second_copy)                    \
  return reinterpret_cast<decltype(&function)>(dlsym(RTLD_NEXT, #function))(__VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses)

namespace cr {
namespace {

int refuse(Text reason) {
  set_last_error(reason);
  return CKPT_FAILED;
}

int refuse_while_inactive() {
  if (getauxval(AT_SECURE) == 0)
    return refuse("the job is under 'ckpt attach', which has no API; use 'ckpt save'");

  return refuse("a set-uid or set-gid program cannot be checkpointed");
}

int mark_excluded(void* start, size_t size, bool is_excluded) {
  const Range range{address_of(start), address_of(start) + size};
  const uint64_t first_page = round_down(range.start, kPageSize);
  if (range.end < range.start ||
      (is_excluded && size != 0 &&
       sys(SYS_msync, first_page, range.end - first_page, MS_ASYNC) < 0)) {
    return refuse("the range is not all mapped memory; check its start and size");
  }
  return set_excluded(range, is_excluded)
             ? 0
             : refuse("there is no memory for the list of excluded ranges");
}

Status check_image_path(const String& path) {
  const Result<FileStatus> status = status_of(path);
  if (path.ends_with('/') || (status.ok() && S_ISDIR(status->st_mode))) {
    return failure(quote(path), " is a directory; name a file in it");
  }
  return {};
}

// Executes the program again, so that it resumes before its first instruction, as with -_restart.
Status execute_restart(const String& image) {
  const Invocation invocation{.options = options_from_environment(environ), .environment = environ};
  CR_ASSIGN(RestoreContext restore_context, open_for_restart(image, invocation, Purpose::kVerify));
  CR_TRY(check_restart(restore_context));
  const char* const arguments[] = {restore_context.snapshot.context.origin.command[0].c_str(),
                                   "-_restart", image.c_str(), nullptr};
  return check(sys(SYS_execve, resolve_program_link("/proc/self/exe"), arguments, environ),
               "cannot start the program again");
}

}  // namespace

CR_EXPORT int ckpt() {
  CR_DEFER_TO_PRELOADED(ckpt);
  return job.active ? call_for_checkpoint(false) : refuse_while_inactive();
}

CR_EXPORT int ckpt_and_exit() {
  CR_DEFER_TO_PRELOADED(ckpt_and_exit);
  return job.active ? call_for_checkpoint(true) : refuse_while_inactive();
}

CR_EXPORT int ckpt_set_image(const char* path) {
  CR_DEFER_TO_PRELOADED(ckpt_set_image, path);
  if (!job.active) return refuse_while_inactive();
  if (path == nullptr || *path == '\0') return refuse("the image's path is empty; name a file");
  return with_run_state([&](RunState& state) -> Status {
    CR_ASSIGN(String image, absolute_path(path));
    CR_TRY(check_image_path(image));
    if (job.membership.supervisor != 0) {
      if (image != state.context.image)
        log_debug("the command's image stands; not using ", quote(image));
      return {};
    }
    state.context.image = std::move(image);
    return become_leader(state);
  });
}

CR_EXPORT int ckpt_set_option(const char* name, const char* value) {
  CR_DEFER_TO_PRELOADED(ckpt_set_option, name, value);
  if (!job.active) return refuse_while_inactive();
  return with_run_state([&](RunState& state) -> Status {
    const Settings before = state.context.settings;
    CR_TRY(apply_option(state.context.settings, {name, value}));
    CR_TRY(become_leader(state));
    const Settings& now = state.context.settings;
    if (now.every != before.every || now.stop_after != before.stop_after)
      schedule_checkpoints(state.context);
    return {};
  });
}

CR_EXPORT int ckpt_resume_from(const char* path) {
  CR_DEFER_TO_PRELOADED(ckpt_resume_from, path);
  if (!job.active) return refuse_while_inactive();
  if (job.membership.supervisor != 0)
    return refuse("the job runs under the ckpt command, which resumes it by itself");
  return with_run_state([&](RunState& state) {
    return execute_restart(path != nullptr ? path : state.context.image);
  });
}

CR_EXPORT void ckpt_disable() {
  CR_DEFER_TO_PRELOADED(ckpt_disable);
  yield_to_waiting_checkpoint();
  disable_checkpoints();
}

CR_EXPORT void ckpt_enable() {
  CR_DEFER_TO_PRELOADED(ckpt_enable);
  if (!enable_checkpoints() || !job.active) return;
  if (checkpoints.queue().is_waiting()) send_request_to_thread(own_tid(), {RequestKind::kRecheck});
  if (const uint64_t nonce = take_deferred_join())
    send_request_to_thread(own_tid(), {RequestKind::kJoin, nonce});
}

CR_EXPORT int ckpt_add_hooks(void (*before)(void*), void (*after)(int, void*), void* data) {
  CR_DEFER_TO_PRELOADED(ckpt_add_hooks, before, after, data);
  return add_user_hook({before, after, data})
             ? 0
             : refuse("there are 256 hooks already; let one call several");
}

CR_EXPORT void ckpt_hold(int signal) {
  CR_DEFER_TO_PRELOADED(ckpt_hold, signal);
  hold_checkpoints(signal);
}

CR_EXPORT int ckpt_is_wanted() {
  CR_DEFER_TO_PRELOADED(ckpt_is_wanted);
  return is_checkpoint_wanted() ? 1 : 0;
}

CR_EXPORT int ckpt_proceed() {
  CR_DEFER_TO_PRELOADED(ckpt_proceed);
  return job.active ? proceed_with_checkpoint() : refuse_while_inactive();
}

CR_EXPORT int ckpt_exclude(void* start, size_t size) {
  CR_DEFER_TO_PRELOADED(ckpt_exclude, start, size);
  return mark_excluded(start, size, true);
}

CR_EXPORT int ckpt_include(void* start, size_t size) {
  CR_DEFER_TO_PRELOADED(ckpt_include, start, size);
  return mark_excluded(start, size, false);
}

CR_EXPORT unsigned ckpt_restart_count() {
  CR_DEFER_TO_PRELOADED(ckpt_restart_count);
  return job.membership.restart_count;
}

CR_EXPORT const char* ckpt_last_error() {
  CR_DEFER_TO_PRELOADED(ckpt_last_error);
  return last_error;
}

}  // namespace cr

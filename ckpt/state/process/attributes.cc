#include "ckpt/state/process/attributes.h"

#include <sys/prctl.h>
#include <sys/resource.h>

#include <algorithm>

#include "ckpt/job/inheritance.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/channel.h"

namespace cr {
namespace {

constexpr uint32_t kReadPersonality = 0xffffffff;

long prctl_with(int option, long value = 0) { return sys(SYS_prctl, option, value, 0, 0, 0); }

Status capture_directory(Attributes& attributes) {
  const String link = "/proc/thread-self/cwd";
  CR_ASSIGN(attributes.directory, read_link(link));
  const size_t unmarked = without_deleted_mark(attributes.directory).size();
  attributes.directory_deleted =
      unmarked != attributes.directory.size() && sys(SYS_getcwd, nullptr, 0) == -ENOENT;
  if (attributes.directory_deleted) attributes.directory.resize(unmarked);
  return {};
}

// Returns the value in /proc/self/NAME, or an empty string if it is still the inherited value.
String changed_setting(Text name, const String& inherited) {
  String value = read_own_setting(name);
  return value == inherited ? String() : value;
}

void restore_setting(Text name, Text prefix, const String& value) {
  if (value.empty()) return;
  const Status written = write_file(cat("/proc/self/", name), cat(prefix, value));
  if (written.ok()) return;
  log_warning("the job goes on without its ", name, " of ", printable(value), " (",
              written.error().message, ")");
}

Status restore_limit(const Limit& saved) {
  rlimit limit{};
  if (sys(SYS_prlimit64, 0, saved.resource, nullptr, &limit) < 0) return {};
  if (saved.resource == RLIMIT_STACK && saved.soft > limit.rlim_max) {
    log_warning("this host limits the stack to ", human_size(limit.rlim_max),
                ", less than the job had; "
                "raise ulimit -Hs if it recurses deeply");
  }
  // The stack limit is saved even if the job never set it. Its hard limit is therefore left alone,
  // because lowering a hard limit cannot be undone.
  if (saved.resource != RLIMIT_STACK)
    limit.rlim_max = std::min<uint64_t>(limit.rlim_max, saved.hard);
  limit.rlim_cur = std::min<uint64_t>(limit.rlim_max, saved.soft);
  return check(sys(SYS_prlimit64, 0, saved.resource, &limit, nullptr), "cannot restore limit ",
               saved.resource);
}

}  // namespace

Result<Attributes> capture_attributes(const Inheritance& inherited, uint64_t descriptor_limit) {
  Attributes attributes;
  CR_TRY(capture_directory(attributes));
  attributes.umask = static_cast<uint32_t>(sys(SYS_umask, 0));
  sys(SYS_umask, attributes.umask);
  attributes.limits = current_limits();
  for (Limit& limit : attributes.limits) {
    if (limit.resource == RLIMIT_NOFILE) limit.soft = descriptor_limit;
  }
  std::erase_if(attributes.limits, [&](const Limit& limit) {
    return limit.resource != RLIMIT_STACK &&
           std::find(inherited.limits.begin(), inherited.limits.end(), limit) !=
               inherited.limits.end();
  });
  int subreaper = 0;
  sys(SYS_prctl, PR_GET_CHILD_SUBREAPER, &subreaper);
  attributes.subreaper = subreaper != 0;
  attributes.dumpable = prctl_with(PR_GET_DUMPABLE) == 1;
  attributes.no_new_privileges = prctl_with(PR_GET_NO_NEW_PRIVS) == 1;
  const long huge_page_switch = std::max(prctl_with(PR_GET_THP_DISABLE), 0L);
  attributes.huge_pages_disabled = huge_page_switch != 0;
  attributes.huge_page_exceptions = static_cast<int>(huge_page_switch & ~1);
  attributes.oom_score_adj = changed_setting("oom_score_adj", inherited.oom_score_adj);
  attributes.coredump_filter = changed_setting("coredump_filter", inherited.coredump_filter);
  attributes.personality = static_cast<uint32_t>(sys(SYS_personality, kReadPersonality));
  return attributes;
}

Status restore_directory(const Attributes& attributes, const String& directory) {
  if (!attributes.directory_deleted) {
    return check(sys(SYS_chdir, directory.c_str()), "cannot enter the job's directory ",
                 quote(directory));
  }
  // The job's directory had been deleted, so enter a new directory and delete that.
  const String placeholder = cat("/tmp/ckpt-deleted-", Hex{random_nonce()});
  CR_TRY(check(sys(SYS_mkdirat, AT_FDCWD, placeholder.c_str(), 0700), "cannot create ",
               quote(placeholder)));
  const long entered = sys(SYS_chdir, placeholder.c_str());
  sys(SYS_unlinkat, AT_FDCWD, placeholder.c_str(), AT_REMOVEDIR);
  return check(entered, "cannot enter ", quote(placeholder));
}

Status restore_attributes(const Attributes& attributes, const Inheritance& inherited) {
  sys(SYS_umask, attributes.umask);
  restore_setting("oom_score_adj", "", attributes.oom_score_adj);
  restore_setting("coredump_filter", "0x", attributes.coredump_filter);
  // The restart has raised some limits for its own work, so first go back to the inherited limits.
  for (const Limit& limit : inherited.limits) {
    const rlimit value{limit.soft, limit.hard};
    sys(SYS_prlimit64, 0, limit.resource, &value, nullptr);
  }
  for (const Limit& limit : attributes.limits) CR_TRY(restore_limit(limit));
  if (!attributes.dumpable) prctl_with(PR_SET_DUMPABLE, 0);
  if (attributes.subreaper) prctl_with(PR_SET_CHILD_SUBREAPER, 1);
  // Before Linux 6.18, PR_SET_THP_DISABLE takes no flags.
  if (attributes.huge_pages_disabled &&
      sys(SYS_prctl, PR_SET_THP_DISABLE, 1, attributes.huge_page_exceptions, 0, 0) < 0) {
    prctl_with(PR_SET_THP_DISABLE, 1);
  }
  return {};
}

void restore_per_thread_attributes(const Attributes& attributes) {
  if (attributes.no_new_privileges) prctl_with(PR_SET_NO_NEW_PRIVS, 1);
  if (attributes.personality != 0) sys(SYS_personality, attributes.personality);
}

}  // namespace cr

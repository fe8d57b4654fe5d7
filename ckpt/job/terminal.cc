#include "ckpt/job/terminal.h"

#include <sys/ioctl.h>

#include <array>

#include "ckpt/proc/processes.h"
#include "ckpt/proc/stat.h"
#include "ckpt/sys/file.h"

namespace cr {
namespace {

using KernelModes = std::array<uint8_t, 44>;                       // struct termios2
constexpr unsigned long kGetModes = _IOR('T', 0x2A, KernelModes);  // TCGETS2
constexpr unsigned long kSetModes = _IOW('T', 0x2B, KernelModes);  // TCSETS2

int own_group() { return static_cast<int>(sys(SYS_getpgid, 0)); }

class ControllingTerminal {
 public:
  // The foreground process group, or 0 if there is no terminal or the group is outside the caller's
  // pid namespace.
  int foreground() const {
    int group = 0;
    sys(SYS_ioctl, file_.get(), TIOCGPGRP, &group);
    return group;
  }

  bool is_ours() const { return foreground() != 0 && foreground() == own_group(); }

  void take() const {
    const int group = own_group();
    sys(SYS_ioctl, file_.get(), TIOCSPGRP, &group);
  }

  Bytes modes() const {
    Bytes modes(sizeof(KernelModes));
    return sys(SYS_ioctl, file_.get(), kGetModes, modes.data()) == 0 ? modes : Bytes();
  }

  void set_modes(const Bytes& modes) const {
    if (modes.size() == sizeof(KernelModes)) sys(SYS_ioctl, file_.get(), kSetModes, modes.data());
  }

 private:
  Fd file_{sys(SYS_openat, AT_FDCWD, "/dev/tty", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC)};
};

// The id of a process group as the job sees it, which differs in a pid namespace. Returns 0 if the
// group is not part of the job.
int group_id_in_job(int group) {
  for (int pid : list_descendants(own_pid())) {
    if (sys(SYS_getpgid, pid) != group) continue;
    const String status = read_proc_file(pid, "status");
    Text ids = find_field(status, "NSpgid").value_or("");
    ids.remove_prefix(ids.find_last_of(" \t") + 1);
    return static_cast<int>(parse_unsigned(ids).value_or(group));
  }
  return 0;
}

}  // namespace

Bytes foreground_terminal_modes() {
  const ControllingTerminal terminal;
  return terminal.is_ours() ? terminal.modes() : Bytes();
}

TerminalChanges find_terminal_changes(const JobContext& context) {
  const ControllingTerminal terminal;
  TerminalChanges changes;
  if (!terminal.is_ours()) {
    changes.foreground = group_id_in_job(terminal.foreground());
    // The job is in the background now, and the modes are those of the user's shell.
    if (changes.foreground == 0) return {};
  }
  if (Bytes modes = terminal.modes(); modes != context.terminal_modes) {
    changes.modes = std::move(modes);
  }
  return changes;
}

void take_terminal_back(const JobContext& context, bool restore_modes) {
  if (context.terminal_modes.empty()) return;
  const ControllingTerminal terminal;
  const int group = terminal.foreground();
  if (group != 0 && sys(SYS_kill, -group, 0) == -ESRCH) terminal.take();
  if (restore_modes && terminal.is_ours()) terminal.set_modes(context.terminal_modes);
}

void apply_terminal_changes(const JobContext& context, int saved_pid, bool is_leader) {
  const TerminalChanges& changes = context.terminal_changes;
  const int group = changes.foreground == saved_pid ? own_pid() : changes.foreground;
  const bool has_own_session = context.supervisor != 0 && sys(SYS_getsid, 0) == own_pid();
  if (context.terminal_modes.empty() || has_own_session) return;
  // Only the processes of the job's foreground group act, or the leader if there was no such group.
  if (group != 0 ? group != own_group() : !is_leader) return;
  const ControllingTerminal terminal;
  if (group != 0) terminal.take();
  terminal.set_modes(changes.modes);
}

}  // namespace cr

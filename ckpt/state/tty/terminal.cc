// Saves and restores pseudo-terminals whose master the job holds, and descriptors of other
// terminals.
#include "ckpt/state/tty/terminal.h"

#include <sys/sysmacros.h>

#include <algorithm>
#include <cstring>

#include "ckpt/state/kind/fd_queries.h"
#include "ckpt/state/kind/kind.h"
#include "ckpt/state/kind/stopped_job.h"
#include "ckpt/state/tty/terminal_queues.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

constexpr uint32_t kTerminalKindId = 30;
constexpr unsigned kConsoleMajor = 4;
constexpr unsigned kAliasMajor = 5;  // /dev/tty, /dev/console and /dev/ptmx.
constexpr unsigned kMasterMinor = 2;
constexpr unsigned kSlaveMajor = 136;
// O_CLOEXEC is left out because TIOCGPTPEER would keep it among the flags that F_GETFL shows.
constexpr int kPeerFlags = O_NOCTTY;

// A pseudo-terminal whose master the job holds. One further Pty without a master collects all
// slaves that have hung up.
struct Pty {
  OpenFileId master = kNoOpenFile;  // kNoOpenFile if the master has been closed.
  Vector<OpenFileId> slaves;
  uint64_t device = 0;  // The slave's device number.
  Bytes modes;          // A TerminalModes.
  Bytes window;         // A struct winsize.
  TerminalQueues queues;
  bool locked = false;       // The job has not called unlockpt(), so the slave cannot be opened.
  bool packet_mode = false;  // TIOCPKT.
  // The slave has been open and is closed now, so the master sees a hang-up.
  bool slave_closed = false;
  int foreground = 0;  // The foreground process group, or 0.
  int session = 0;     // The session whose controlling terminal this is, or 0.

  template <class V>
  void fields(V& v) {
    v(1, "master", master);
    v(2, "slaves", slaves);
    v(3, "device", device);
    v(4, "modes", modes);
    v(5, "window", window);
    v(6, "queues", queues);
    v(7, "locked", locked);
    v(8, "packet_mode", packet_mode);
    v(9, "slave_closed", slave_closed);
    v(10, "foreground", foreground);
    v(11, "session", session);
  }
};

bool is_master(const FileStatus& status) {
  return status.st_rdev == makedev(kAliasMajor, kMasterMinor);
}

Result<Fd> open_slave(int master, int access) {
  return checked_fd(sys(SYS_ioctl, master, TIOCGPTPEER, access | kPeerFlags),
                    "cannot open the slave of a pseudo-terminal");
}

Pty describe_master(const LiveFile& file) {
  winsize window{};
  sys(SYS_ioctl, file.fd, TIOCGWINSZ, &window);
  return {.master = file.id,
          .device = ioctl_count(file.fd, TIOCGDEV),
          .modes = raw_bytes(read_modes(file.fd)),
          .window = raw_bytes(window),
          .locked = ioctl_count(file.fd, TIOCGPTLCK) != 0,
          .packet_mode = ioctl_count(file.fd, TIOCGPKT) != 0,
          .slave_closed = poll_for(file.fd, POLLHUP),
          .foreground = static_cast<int>(ioctl_count(file.fd, TIOCGPGRP)),
          .session = static_cast<int>(ioctl_count(file.fd, TIOCGSID))};
}

Status capture_queues(Pty& pty, int master) {
  // If no slave has been opened yet, opening and closing one would signal a hang-up to the master.
  if (pty.locked || (pty.slaves.empty() && !pty.slave_closed)) return {};
  CR_ASSIGN(const Fd slave, open_slave(master, O_RDWR));
  pty.queues = take_queues(master, slave.get());
  const Status put = put_queues(master, slave.get(), pty.queues);
  return put.ok() ? Status() : job_data_lost(put.error());
}

Status restore_settings(const Pty& pty, int master) {
  TerminalModes modes;
  if (pty.modes.size() != sizeof modes || pty.window.size() != sizeof(winsize)) {
    return failure("the image is damaged: a pseudo-terminal has no settings");
  }
  std::memcpy(&modes, pty.modes.data(), sizeof modes);
  CR_TRY(check(write_modes(master, modes), "cannot set the modes of a pseudo-terminal"));
  sys(SYS_ioctl, master, TIOCSWINSZ, pty.window.data());
  if (pty.slave_closed || !pty.slaves.empty()) {
    CR_ASSIGN(const Fd slave, open_slave(master, O_RDWR));
    CR_TRY(put_queues(master, slave.get(), pty.queues));
  }
  return {};
}

Result<Fd> open_master() { return open_file("/dev/ptmx", O_RDWR | O_NOCTTY); }

// Returns the master that take_controlling_terminal() has created, or else a new master.
Result<Fd> find_master(const Pty& pty, const RestoreContext& restore_context) {
  if (pty.session == 0) return open_master();
  const size_t session = restore_context.keep_ids ? pty.session : own_pid();
  for (const int fd : list_own_descriptors().value_or({})) {
    const auto status = status_of(fd);
    if (status.ok() && is_master(*status) && ioctl_count(fd, TIOCGSID) == session) return Fd(fd);
  }
  return open_master();
}

Status restore_pty(const Pty& pty, ReopenedFiles& reopened) {
  CR_ASSIGN(Fd master, find_master(pty, reopened.restore_context));
  const auto set = [&](unsigned long request, int value) {
    sys(SYS_ioctl, master.get(), request, &value);
  };
  set(TIOCSPTLCK, 0);
  for (const OpenFileId id : pty.slaves) {
    CR_ASSIGN(const OpenFile* saved, reopened.saved(id));
    CR_ASSIGN(Fd slave, open_slave(master.get(), saved->flags & O_ACCMODE));
    CR_TRY(reopened.provide(id, std::move(slave)));
  }
  if (pty.master == kNoOpenFile) return {};
  CR_TRY(restore_settings(pty, master.get()));
  set(TIOCSPTLCK, static_cast<int>(pty.locked));
  set(TIOCPKT, static_cast<int>(pty.packet_mode));
  return reopened.provide(pty.master, std::move(master));
}

// Replaces a terminal whose master the job does not hold with the restart's own terminal.
Status restore_outside(OpenFileId id, ReopenedFiles& reopened) {
  CR_ASSIGN(const OpenFile* saved, reopened.saved(id));
  const int flags = (saved->flags & O_ACCMODE) | O_NOCTTY;
  Result<Fd> file = open_file("/dev/tty", flags);
  if (!file.ok()) {
    log_warning("the job had the terminal ", quote(saved->label),
                " open; there is none here, so it gets /dev/null");
    file = open_file("/dev/null", flags);
  }
  CR_ASSIGN(Fd opened, std::move(file));
  return reopened.provide(id, std::move(opened));
}

struct Terminals {
  struct Record {
    Vector<Pty> ptys;
    Vector<OpenFileId> outside;  // Terminals whose master the job does not hold.

    template <class V>
    void fields(V& v) {
      v(1, "ptys", ptys);
      v(2, "outside", outside);
    }
  };

  static bool claims(const LiveFile& file) {
    constexpr unsigned kFirstSerialMinor = 64;
    const unsigned kind = major(file.status.st_rdev);
    const unsigned unit = minor(file.status.st_rdev);
    return S_ISCHR(file.status.st_mode) &&
           (kind == kSlaveMajor || (kind == kAliasMajor && unit <= kMasterMinor) ||
            (kind == kConsoleMajor && unit < kFirstSerialMinor));
  }

  static Result<Record> capture(CaptureContext& /*capture*/, std::span<const LiveFile> files) {
    Record record;
    Vector<FdRef> masters;
    for (const LiveFile& file : files) {
      if (!is_master(file.status)) continue;
      record.ptys.push_back(describe_master(file));
      masters.push_back(file.fd);
    }
    Pty hung_up;
    for (const LiveFile& file : files) {
      if (is_master(file.status)) continue;
      // TIOCGDEV gives the real device even for /dev/tty, and fails after the terminal has hung up.
      const uint64_t device = ioctl_count(file.fd, TIOCGDEV);
      const auto pty = std::ranges::find(record.ptys, device, &Pty::device);
      if (device == 0) {
        hung_up.slaves.push_back(file.id);
      } else {
        (pty == record.ptys.end() ? record.outside : pty->slaves).push_back(file.id);
      }
    }
    for (size_t i = 0; i < masters.size(); i++) CR_TRY(capture_queues(record.ptys[i], masters[i]));
    if (!hung_up.slaves.empty()) record.ptys.push_back(std::move(hung_up));
    return record;
  }

  static Status restore(const Record& record, ReopenedFiles& reopened) {
    for (const Pty& pty : record.ptys) CR_TRY(restore_pty(pty, reopened));
    for (const OpenFileId id : record.outside) CR_TRY(restore_outside(id, reopened));
    return {};
  }

  // Only a process whose controlling terminal this is can set the foreground process group.
  static Status finish(const Record& record, const RestoreContext& /*restore_context*/,
                       const Process& process) {
    const auto pty = std::ranges::find(record.ptys, process.pid, &Pty::session);
    if (pty == record.ptys.end()) return {};
    const Fd terminal = open_file("/dev/tty", O_RDWR).value_or({});
    if (!terminal.valid()) log_warning(quote(process.name), " has lost its controlling terminal");
    sys(SYS_ioctl, terminal.get(), TIOCSPGRP, &pty->foreground);
    return {};
  }
};

}  // namespace

extern const Kind kTerminalKind = make_kind<Terminals>(kTerminalKindId, "terminal");

Fd take_controlling_terminal(const Snapshot& snapshot, const Process& session_leader) {
  if (session_leader.terminal == 0) return {};
  const auto record = find_kind_record<Terminals::Record>(snapshot, kTerminalKindId);
  if (std::ranges::count(record.ptys, session_leader.pid, &Pty::session) == 0) return {};
  Fd master = open_master().value_or({});
  return sys(SYS_ioctl, master.get(), TIOCSCTTY, 0) == 0 ? std::move(master) : Fd();
}

}  // namespace cr

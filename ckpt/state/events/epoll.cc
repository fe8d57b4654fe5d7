// Saves and restores epoll sets. The kernel identifies each target by its open file description and
// by the descriptor number that it was added under. So a set is filled last, in finish(), by a
// process that holds both the set and the target.
#include "ckpt/state/events/epoll.h"

#include <linux/kcmp.h>
#include <sys/epoll.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "ckpt/state/kind/each_file.h"
#include "ckpt/state/kind/fdinfo.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

constexpr uint32_t kEpollKindId = 23;
constexpr uint32_t kModeBits = EPOLLONESHOT | EPOLLET | EPOLLEXCLUSIVE | EPOLLWAKEUP;

struct EpollWatch {
  int added_as = 0;  // The descriptor number that the target had when the job added it.
  uint32_t events = 0;
  uint64_t data = 0;
  // The process that adds the watch again. `set` and `target` are descriptors of that process.
  int pid = 0;
  int set = 0;
  int target = 0;

  // Whether this is a one-shot watch that has fired. It has then lost even EPOLLERR and EPOLLHUP.
  bool has_fired() const { return (events & ~kModeBits) == 0; }

  template <class V>
  void fields(V& v) {
    v(1, "added_as", added_as);
    v(2, "events", events);
    v(3, "data", data);
    v(4, "pid", pid);
    v(5, "set", set);
    v(6, "target", target);
  }
};

// One line of the set's fdinfo.
struct FdinfoEntry {
  EpollWatch watch;
  uint64_t inode = 0;
  uint32_t ordinal = 0;  // The entry's position among those that were added under the same number.
  uint64_t device = 0;   // See kernel_device_number().
};

Vector<FdinfoEntry> parse_entries(Text info) {
  Vector<FdinfoEntry> entries;
  Vector<uint32_t> seen;
  while (!info.empty()) {
    const Text line = take_until(info, '\n');
    const auto number = number_after(line, "tfd:", 10);
    if (!number) continue;
    if (*number >= seen.size()) seen.resize(2 * *number + 1);
    const EpollWatch watch{static_cast<int>(*number),
                           static_cast<uint32_t>(number_after(line, "events:", 16).value_or(0)),
                           number_after(line, "data:", 16).value_or(0)};
    entries.push_back({watch, number_after(line, "ino:", 16).value_or(0), seen[*number]++,
                       number_after(line, "sdev:", 16).value_or(0)});
  }
  return entries;
}

bool is_target(const LiveDescriptor& candidate, int set, const FdinfoEntry& entry) {
  FileStatus status{};
  if (sys(SYS_fstat, candidate.duplicate, &status) < 0) return false;
  // A socket has only one open file description, so its inode is enough. kcmp() would walk the
  // whole set.
  if (S_ISSOCK(status.st_mode)) return status.st_ino == entry.inode;
  const kcmp_epoll_slot slot{static_cast<uint32_t>(set),
                             static_cast<uint32_t>(entry.watch.added_as), entry.ordinal};
  const int self = own_tid();
  const long order = forced("no-kcmp")
                         ? -ENOSYS
                         : sys(SYS_kcmp, self, self, KCMP_EPOLL_TFD, candidate.duplicate, &slot);
  return order < 0 ? status.st_ino == entry.inode : order == 0;
}

// Finds a process that holds both the set and the entry's target, preferably under its old number.
std::optional<EpollWatch> locate(const CaptureContext& capture, const LiveFile& set,
                                 const FdinfoEntry& entry) {
  const auto held_as = [&](Holder holder, const LiveDescriptor& target) {
    EpollWatch watch = entry.watch;
    watch.pid = capture.snapshot.processes[holder.process].pid;
    watch.set = holder.number;
    watch.target = target.number;
    return watch;
  };
  for (const Holder holder : set.holders) {
    const auto& table = capture.processes[holder.process].descriptors;
    const auto same =
        std::ranges::lower_bound(table, entry.watch.added_as, {}, &LiveDescriptor::number);
    if (same != table.end() && same->number == entry.watch.added_as &&
        is_target(*same, set.fd, entry)) {
      return held_as(holder, *same);
    }
  }
  for (const Holder holder : set.holders) {
    for (const LiveDescriptor& other : capture.processes[holder.process].descriptors) {
      if (is_target(other, set.fd, entry)) return held_as(holder, other);
    }
  }
  return {};
}

long epoll_ctl_under_old_number(const EpollWatch& watch, int operation, uint32_t events,
                                uint64_t data) {
  epoll_event event{events, {.u64 = data}};
  if (watch.target == watch.added_as) {
    return sys(SYS_epoll_ctl, watch.set, operation, watch.target, &event);
  }
  // The watch must be keyed by its old number, so put the target at that number for a moment.
  const long old_flags = sys(SYS_fcntl, watch.added_as, F_GETFD);
  const Fd displaced(sys(SYS_fcntl, watch.added_as, F_DUPFD_CLOEXEC, 0));
  if (old_flags >= 0 && !displaced.valid()) return -EMFILE;
  const int set = watch.set == watch.added_as ? displaced.get() : watch.set;
  long result = sys(SYS_dup3, watch.target, watch.added_as, 0);
  if (result >= 0) result = sys(SYS_epoll_ctl, set, operation, watch.added_as, &event);
  if (displaced.valid()) {
    sys(SYS_dup3, displaced.get(), watch.added_as, (old_flags & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0);
  } else {
    sys(SYS_close, watch.added_as);
  }
  return result;
}

// `fills_alone` is true if the calling process adds all of the set's watches.
Status add(const EpollWatch& watch, bool fills_alone) {
  // A one-shot watch can be disarmed completely only by letting it fire. That is safe only if no
  // other process adds watches to the set, because those could fire too.
  const bool fire = watch.has_fired() && fills_alone;
  const uint32_t events = watch.events | (fire ? EPOLLIN | EPOLLOUT : 0U);
  const long result = epoll_ctl_under_old_number(watch, EPOLL_CTL_ADD, events, watch.data);
  if (result == -EPERM) {
    log_warning("descriptor ", watch.target, " is now a file, which epoll cannot watch");
    return {};
  }
  CR_TRY(check(result, "cannot add descriptor ", watch.target, " to an epoll set"));
  epoll_event fired{};
  if (fire && sys(SYS_epoll_wait, watch.set, &fired, 1, 0) != 1) {
    epoll_ctl_under_old_number(watch, EPOLL_CTL_MOD, watch.events, watch.data);
  }
  return {};
}

struct Epoll {
  OpenFileId file = kNoOpenFile;
  Vector<EpollWatch> watches;
  // The number of watches whose target is not open in any process that holds the set.
  uint32_t dropped = 0;

  template <class V>
  void fields(V& v) {
    v(1, "file", file);
    v(2, "watches", watches);
    v(3, "dropped", dropped);
  }

  static bool claims(const LiveFile& live) { return live.link == "anon_inode:[eventpoll]"; }

  static Result<Epoll> capture(CaptureContext& capture, const LiveFile& live) {
    CR_ASSIGN(const String info, read_fdinfo(capture, live.holders[0]));
    Epoll set;
    for (const FdinfoEntry& entry : parse_entries(info)) {
      if (const auto watch = locate(capture, live, entry)) {
        set.watches.push_back(*watch);
      } else {
        set.dropped++;
      }
    }
    return set;
  }

  Result<Fd> restore(const RestoreContext& /*restore_context*/) const {
    if (dropped != 0) {
      log_warning("an epoll set loses ", dropped,
                  " of its watches, on files that no process with the set still had open");
    }
    return checked_fd(sys(SYS_epoll_create1, EPOLL_CLOEXEC), "cannot make an epoll set");
  }

  Status finish(const Process& process) const {
    const auto is_ours = [&](const EpollWatch& watch) { return watch.pid == process.pid; };
    const bool fills_alone = std::ranges::all_of(watches, is_ours);
    // Add the fired one-shot watches first. add() lets each fire again, and must not consume
    // another watch's event.
    for (const bool has_fired : {true, false}) {
      for (const EpollWatch& watch : watches) {
        if (is_ours(watch) && watch.has_fired() == has_fired) CR_TRY(add(watch, fills_alone));
      }
    }
    return {};
  }
};

}  // namespace

Status copy_epoll_watches(const CaptureContext& capture, const FileStatus& socket,
                          int replacement) {
  const uint64_t device = kernel_device_number(major(socket.st_dev), minor(socket.st_dev));
  Vector<OpenFileId> seen;
  for (size_t process = 0; process < capture.processes.size(); process++) {
    const Vector<Descriptor>& table = capture.snapshot.processes[process].descriptors;
    for (size_t i = 0; i < table.size(); i++) {
      const OpenFileId id = table[i].open_file;
      if (capture.snapshot.open_files[id - 1].kind != kEpollKindId) continue;
      if (std::ranges::count(seen, id) != 0) continue;
      seen.push_back(id);
      CR_ASSIGN(const String info, read_fdinfo(capture, {process, table[i].number}));
      for (FdinfoEntry& entry : parse_entries(info)) {
        if (entry.inode != socket.st_ino || entry.device != device) continue;
        entry.watch.set = capture.processes[process].descriptors[i].duplicate;
        entry.watch.target = replacement;
        CR_TRY(add(entry.watch, false));
      }
    }
  }
  return {};
}

extern const Kind kEpollKind = make_kind<EachFile<Epoll>>(kEpollKindId, "epoll");

}  // namespace cr

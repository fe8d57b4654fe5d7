// Saves and restores inotify instances and their watches.
//
// Queued events can be neither peeked at nor put back. So an instance that had events is restored
// with one IN_Q_OVERFLOW event, which tells a program to rescan. The same happens if a watched file
// has changed between the checkpoint and the restart.
#include <sys/inotify.h>
#include <sys/mman.h>

#include <algorithm>

#include "ckpt/state/events/inode_search.h"
#include "ckpt/state/kind/fd_queries.h"
#include "ckpt/state/kind/fdinfo.h"
#include "ckpt/state/kind/kind.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

constexpr unsigned long kSetNextWatch = _IOW('I', 0, int32_t);
constexpr uint32_t kKeptBits = IN_ALL_EVENTS | IN_EXCL_UNLINK | IN_ONESHOT;
constexpr int kMaxNumbersToSkip = 1 << 22;

struct Watch {
  int number = 0;  // The watch descriptor.
  uint32_t mask = 0;
  uint64_t inode = 0;
  uint64_t device = 0;
  String path;         // Empty if the file was deleted.
  uint64_t stamp = 0;  // The result of change_stamp(), or 0 in an older image.

  template <class V>
  void fields(V& v) {
    v(1, "number", number);
    v(2, "mask", mask);
    v(3, "inode", inode);
    v(4, "device", device);
    v(5, "path", path);
    v(6, "stamp", stamp);
  }
};

struct Instance {
  OpenFileId file = kNoOpenFile;
  Vector<Watch> watches;  // Sorted by number.
  bool had_events = false;

  template <class V>
  void fields(V& v) {
    v(1, "file", file);
    v(2, "watches", watches);
    v(3, "had_events", had_events);
  }
};

Vector<Watch> parse_watches(Text info) {
  Vector<Watch> watches;
  while (!info.empty()) {
    const Text line = take_until(info, '\n');
    if (!line.starts_with("inotify ")) continue;
    const auto hex = [&](Text key) { return number_after(line, key, 16).value_or(0); };
    watches.push_back({static_cast<int>(hex(" wd:")), static_cast<uint32_t>(hex(" mask:")),
                       hex(" ino:"), hex(" sdev:")});
  }
  std::ranges::sort(watches, {}, &Watch::number);
  return watches;
}

// Returns a value that changes whenever a watch with this mask would have reported a write, a new
// name or a removed name.
uint64_t change_stamp(const String& path, uint32_t mask) {
  const auto stamp = [](const FileStatus& status) {
    return static_cast<uint64_t>(to_nanoseconds(status.st_mtim)) * 31 + status.st_size;
  };
  const FileStatus status = status_of(path, AT_SYMLINK_NOFOLLOW).value_or({});
  uint64_t sum = stamp(status);
  if (S_ISDIR(status.st_mode) && (mask & (IN_MODIFY | IN_CLOSE_WRITE)) != 0) {
    for (const String& name : list_directory(path).value_or({})) {
      sum += stamp(status_of(cat(path, "/", name), AT_SYMLINK_NOFOLLOW).value_or({}));
    }
  }
  return sum == 0 ? 1 : sum;
}

// Builds one inotify instance. Watches on a scratch file serve to use up watch numbers and to
// generate events.
class InotifyBuilder {
 public:
  InotifyBuilder(int fd, int scratch) : fd_(fd), scratch_(descriptor_path(scratch)) {}

  // Adds the watch under its saved number. Returns false if the file can no longer be watched.
  Result<bool> add(const Watch& watch, const String& path) {
    CR_TRY(skip_to(watch.number));
    const long number = sys(SYS_inotify_add_watch, fd_, path.c_str(),
                            (watch.mask & kKeptBits) | IN_DONT_FOLLOW | IN_MASK_ADD);
    if (number == -ENOSPC) {
      return wrong_host(
          "this host allows too few inotify watches; raise fs.inotify.max_user_watches");
    }
    if (number == watch.number) next_++;
    return number == watch.number;
  }

  // Queues the IN_IGNORED event that the kernel sends when it drops a watch.
  void queue_ignored_event(int number) {
    if (sys(SYS_ioctl, fd_, kSetNextWatch, number) == 0) {
      use_number();
    } else {
      overflow();
    }
  }

  void discard_events(size_t kept = 0) const {
    uint8_t events[4096];
    for (size_t size = unread_bytes(fd_); size > kept;) {
      const long got = sys(SYS_read, fd_, events, std::min(sizeof events, size - kept));
      if (got <= 0) return;
      size -= got;
    }
  }

  // Leaves IN_Q_OVERFLOW as the only queued event, by flooding the queue and reading the rest.
  void overflow() const {
    const long watch = sys(SYS_inotify_add_watch, fd_, scratch_.c_str(), IN_OPEN | IN_CLOSE);
    const String limit = read_file("/proc/sys/fs/inotify/max_queued_events").value_or({});
    // An instance keeps the limit that held when it was created, and this instance is new. Each
    // round queues two events.
    for (uint64_t left = parse_unsigned(trim(limit)).value_or(16384) / 2 + 1; left > 0; left--) {
      ignore(open_file(scratch_, O_RDONLY));
    }
    sys(SYS_inotify_rm_watch, fd_, watch);
    discard_events(sizeof(inotify_event));
  }

  // Makes `number` the next watch number that the kernel assigns.
  Status skip_to(int number) {
    if (number != next_ && !forced("no-inotify-next") &&
        sys(SYS_ioctl, fd_, kSetNextWatch, number) == 0) {
      next_ = number;
    }
    if (number < next_ || number - next_ > kMaxNumbersToSkip) {
      return wrong_host("this kernel cannot give inotify watch ", number, " its number back");
    }
    for (; next_ < number; next_++) use_number();
    return {};
  }

 private:
  void use_number() const {
    sys(SYS_inotify_rm_watch, fd_, sys(SYS_inotify_add_watch, fd_, scratch_.c_str(), IN_ATTRIB));
  }

  int fd_;
  String scratch_;
  int next_ = 1;
};

Result<Fd> restore_instance(const Instance& instance, const RestoreContext& restore_context) {
  CR_ASSIGN(Fd fd, checked_fd(sys(SYS_inotify_init1, IN_CLOEXEC | IN_NONBLOCK),
                              "cannot make an inotify instance"));
  CR_ASSIGN(const Fd scratch, checked_fd(sys(SYS_memfd_create, "ckpt-inotify", MFD_CLOEXEC),
                                         "cannot make a scratch file"));
  InotifyBuilder builder(fd.get(), scratch.get());
  Vector<int> lost;
  bool has_missed_events = instance.had_events;
  for (const Watch& watch : instance.watches) {
    const String path = watch.path.empty() ? String() : restore_context.relocate(watch.path);
    CR_ASSIGN(const bool added, builder.add(watch, path));
    if (added && watch.stamp != 0)
      has_missed_events |= change_stamp(path, watch.mask) != watch.stamp;
    if (added) continue;
    lost.push_back(watch.number);
    if (!path.empty()) log_warning("the job can no longer watch ", quote(path));
  }
  const int unused =
      instance.watches.empty() ? 1 : std::min(instance.watches.back().number, INT32_MAX - 1) + 1;
  CR_TRY(builder.skip_to(unused));
  builder.discard_events();
  if (has_missed_events) builder.overflow();
  for (const int number : lost) builder.queue_ignored_event(number);
  sys(SYS_ioctl, fd.get(), kSetNextWatch, unused);
  return fd;
}

struct Inotify {
  using Record = ListRecord<Instance, "instances">;

  static bool claims(const LiveFile& file) { return file.link == "anon_inode:inotify"; }

  static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> files) {
    Record record;
    Vector<SoughtInode> sought;
    for (const LiveFile& file : files) {
      CR_ASSIGN(const String info, read_fdinfo(capture, file.holders[0]));
      // Check for unread events before the search, which queues events by reading directories.
      record.items.push_back({file.id, parse_watches(info), unread_bytes(file.fd) > 0});
      for (const Watch& watch : record.items.back().watches) {
        sought.push_back({watch.inode, watch.device});
      }
    }
    std::ranges::sort(sought, {}, &SoughtInode::inode);
    search_inodes(capture, sought);
    for (size_t i = 0; i < files.size(); i++) {
      for (Watch& watch : record.items[i].watches) {
        auto found = std::ranges::lower_bound(sought, watch.inode, {}, &SoughtInode::inode);
        while (found->device != watch.device) ++found;
        if (found->path.empty() && !found->deleted) {
          return failure("cannot find the file (inode ", watch.inode,
                         ") that the inotify instance at ",
                         describe_holder(capture, files[i].holders[0]),
                         " watches; keep it open, or work in a directory near it");
        }
        watch.path = found->path;
        if (!watch.path.empty()) watch.stamp = change_stamp(watch.path, watch.mask);
      }
    }
    return record;
  }

  static Status restore(const Record& record, ReopenedFiles& reopened) {
    for (const Instance& instance : record.items) {
      CR_ASSIGN(Fd fd, restore_instance(instance, reopened.restore_context));
      CR_TRY(reopened.provide(instance.file, std::move(fd)));
    }
    return {};
  }
};

}  // namespace

extern const Kind kInotifyKind = make_kind<Inotify>(24, "inotify");

}  // namespace cr

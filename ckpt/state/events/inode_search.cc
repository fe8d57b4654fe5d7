#include "ckpt/state/events/inode_search.h"

#include <dirent.h>
#include <sys/inotify.h>

#include <algorithm>

#include "ckpt/state/kind/fdinfo.h"
#include "ckpt/sys/clock.h"

namespace cr {
namespace {

constexpr int64_t kTimeout = 10 * kSecond;
constexpr size_t kDirectoriesAtFirst = 16;

// The state of a breadth-first walk that can be paused.
struct Walk {
  Vector<String> directories;
  size_t next = 0;
};

class InodeSearch {
 public:
  explicit InodeSearch(std::span<SoughtInode> sought) : sought_(sought), missing_(sought.size()) {}

  bool is_finished() const { return missing_ == 0 || monotonic_now() > deadline_; }

  void try_path(const String& path) {
    const auto status = status_of(path, AT_SYMLINK_NOFOLLOW);
    if (status.ok()) try_entry(path, status->st_ino);
  }

  void try_open_file(const String& link, int fd) {
    const auto status = status_of(fd);
    if (!status.ok() || with_inode(status->st_ino).empty()) return;
    if (status->st_nlink > 0) return try_path(read_link(link).value_or({}));
    for (SoughtInode& item : with_inode(status->st_ino)) {
      if (!item.deleted && item.path.empty()) missing_--;
      item.deleted = item.path.empty();
    }
  }

  void add_root(const String& directory) {
    if (!directory.starts_with('/') || std::ranges::find(roots_, directory) != roots_.end()) return;
    try_path(directory);
    roots_.push_back(directory);
  }

  // Walks all roots in turns of growing length, so that one huge tree cannot starve the others.
  void walk() {
    Vector<Walk> walks;
    for (const String& root : roots_) walks.push_back({{root}});
    std::ranges::sort(roots_);
    for (size_t turn = kDirectoriesAtFirst; !walks.empty() && !is_finished(); turn *= 2) {
      for (Walk& walk : walks) {
        while (walk.next < std::min(turn, walk.directories.size()) && !is_finished()) {
          const String directory = std::move(walk.directories[walk.next++]);
          scan(directory, walk);
        }
      }
      std::erase_if(walks, [](const Walk& walk) { return walk.next == walk.directories.size(); });
    }
  }

  bool wants_device(uint64_t device) const {
    return std::ranges::find(sought_, device, &SoughtInode::device) != sought_.end();
  }

 private:
  std::span<SoughtInode> with_inode(uint64_t inode) const {
    return {std::ranges::lower_bound(sought_, inode, {}, &SoughtInode::inode),
            std::ranges::upper_bound(sought_, inode, {}, &SoughtInode::inode)};
  }

  // Checks whether `path` is a sought inode. On btrfs and overlayfs, stat() shows a different
  // device than inotify does, so the device is read from a trial watch.
  void try_entry(const String& path, uint64_t inode) {
    if (with_inode(inode).empty()) return;
    const long watch =
        sys(SYS_inotify_add_watch, probe_.get(), path.c_str(), IN_DELETE_SELF | IN_DONT_FOLLOW);
    const String info = read_file(cat("/proc/thread-self/fdinfo/", probe_.get())).value_or({});
    sys(SYS_inotify_rm_watch, probe_.get(), watch);
    for (SoughtInode& item : with_inode(inode)) {
      if (item.deleted || !item.path.empty()) continue;
      if (watch < 0 || number_after(info, "sdev:", 16) != item.device) continue;
      item.path = path;
      missing_--;
    }
  }

  void scan(const String& path, Walk& walk) {
    const Fd directory = open_file(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW).value_or({});
    for (long size = 0; (size = sys(SYS_getdents64, directory.get(), buffer_.data(),
                                    buffer_.size() * sizeof buffer_[0])) > 0;) {
      for (long at = 0; at < size;) {
        const auto* entry = pointer_to<dirent64>(address_of(buffer_.data()) + at);
        at += entry->d_reclen;
        const Text name = entry->d_name;
        const bool may_descend = entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN;
        if (name == "." || name == "..") continue;
        if (!may_descend && with_inode(entry->d_ino).empty()) continue;
        String child = cat(path, path == "/" ? "" : "/", name);
        try_entry(child, entry->d_ino);
        if (may_descend && child != "/proc" && child != "/sys" &&
            !std::ranges::binary_search(roots_, child)) {
          walk.directories.push_back(std::move(child));
        }
      }
    }
  }

  std::span<SoughtInode> sought_;
  size_t missing_;
  int64_t deadline_ = monotonic_now() + kTimeout;
  Fd probe_{sys(SYS_inotify_init1, IN_CLOEXEC)};
  Vector<String> roots_;
  Vector<uint64_t> buffer_ = Vector<uint64_t>(4096);
};

void add_with_ancestors(InodeSearch& search, Text directory) {
  for (; directory.size() > 1; directory = directory_name(directory)) {
    search.add_root(String(directory));
  }
}

void add_mounts(InodeSearch& search) {
  const String mounts = read_file("/proc/thread-self/mountinfo").value_or({});
  for (Text rest = mounts; !rest.empty();) {
    Text line = take_until(rest, '\n');
    take_word(line);
    take_word(line);
    Text numbers = take_word(line);
    const uint64_t major = parse_unsigned(take_until(numbers, ':')).value_or(0);
    const uint64_t minor = parse_unsigned(numbers).value_or(0);
    take_word(line);
    if (search.wants_device(kernel_device_number(major, minor)))
      search.add_root(String(take_word(line)));
  }
}

}  // namespace

void search_inodes(const CaptureContext& capture, std::span<SoughtInode> sought) {
  if (sought.empty()) return;
  InodeSearch search(sought);
  add_with_ancestors(search, capture.snapshot.context.directory);
  for (const LiveProcess& process : capture.processes) {
    if (process.proc.empty()) continue;
    add_with_ancestors(search, read_link(cat(process.proc, "/cwd")).value_or({}));
    for (const LiveDescriptor& descriptor : process.descriptors) {
      search.try_open_file(cat(process.proc, "/fd/", descriptor.number), descriptor.duplicate);
    }
  }
  search.add_root("/tmp");
  search.add_root("/etc");
  add_mounts(search);
  search.walk();
}

}  // namespace cr

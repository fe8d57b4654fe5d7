#include "ckpt/state/files/capture/file_uses.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "ckpt/state/files/common/saved_file.h"
#include "ckpt/state/kind/unsupported.h"
#include "ckpt/state/paths/path_utils.h"

namespace cr {
namespace {

// Whether this is an NFS "silly rename": the name under which NFS keeps a deleted file that is
// open.
bool is_nfs_silly_rename(Text path) {
  const Text name = base_name(path);
  return name.starts_with(".nfs") && name.size() >= 12 &&
         name.find_first_not_of("0123456789abcdef", 4) == Text::npos;
}

// libc keeps these caches open after getpwuid(). They differ on every node, so they are saved like
// deleted files. That is safe, because libc drops a cache that has been deleted or has expired.
bool is_name_service_cache(Text path) {
  constexpr Text kCaches[] = {"/var/lib/sss/mc", "/var/db/nscd", "/var/cache/nscd", "/run/nscd"};
  return std::ranges::count(kCaches, directory_name(path)) != 0;
}

bool counts_as_deleted(Text path) {
  return is_nfs_silly_rename(path) || is_name_service_cache(path);
}

// Finds another hard link to a file that /proc shows as deleted. The kernel shows a file as deleted
// once the name that it was opened by is gone, even if the file has been linked to a new name.
// sem_open() and users of O_TMPFILE do that within one directory, so only that directory is
// searched.
class HardLinkFinder {
 public:
  void find(FileUse& use) {
    const Text directory = directory_name(use.path);
    auto listing = std::ranges::find(listings_, directory, &Listing::directory);
    if (listing == listings_.end()) listing = listings_.insert(listing, list(directory));
    const auto found = std::ranges::lower_bound(listing->entries, use.status.st_ino, {}, inode_of);
    if (found == listing->entries.end() || !same_inode(found->status, use.status)) return;
    use.path = found->path;
    use.status = found->status;
    use.has_name = true;
  }

 private:
  struct Listing {
    String directory;
    Vector<Ownership::Entry> entries;
  };

  static uint64_t inode_of(const Ownership::Entry& entry) { return entry.status.st_ino; }

  static Listing list(Text directory) {
    Listing listing{String(directory)};
    for (const String& name : list_directory(listing.directory).value_or({})) {
      const String path = join_path(directory, name);
      const Result<FileStatus> status = status_of(path, AT_SYMLINK_NOFOLLOW);
      if (status.ok() && !is_nfs_silly_rename(path)) listing.entries.push_back({path, *status});
    }
    std::ranges::sort(listing.entries, {}, inode_of);
    return listing;
  }

  Vector<Listing> listings_;
};

// Whoever started the job may have passed it a file that the job's user has no permission to open.
bool can_open_again(const LiveFile& file) {
  const int access = (file.readable() ? R_OK : 0) | (file.writable() ? W_OK : 0);
  return file.status.st_uid == sys(SYS_geteuid) ||
         sys(SYS_faccessat, AT_FDCWD, file.link.c_str(), access) != -EACCES;
}

FileUse use_by_description(const LiveFile& file, HardLinkFinder& hard_links) {
  FileUse use{.status = file.status, .path = file.link, .file = &file};
  if (counts_as_deleted(file.link)) {
    use.status.st_nlink = 0;
  } else if (leads_to(file.link, file.status)) {
    use.has_name = can_open_again(file);
  } else {
    use.path = without_deleted_mark(file.link);
    if (file.status.st_nlink > 0) hard_links.find(use);
  }
  return use;
}

Result<FileUse> use_by_mapping(const Process& process, Mapping& mapping,
                               HardLinkFinder& hard_links) {
  FileUse use{.path = mapping.name, .mapping = &mapping};
  if (mapping.deleted) {
    use.status.st_dev = mapping.device;
    use.status.st_ino = mapping.inode;
    // The kernel shows memfds and shared anonymous memory as deleted files in / and /dev.
    const Text directory = directory_name(use.path);
    if (directory == kSharedMemoryDirectory ||
        (use.may_write() && use.path.starts_with('/') && directory != "/" && directory != "/dev"))
      hard_links.find(use);
    return use;
  }
  CR_ASSIGN(use.status, status_of(mapping.name));
  if (!S_ISREG(use.status.st_mode)) return refuse_mapping(process, mapping);
  use.has_name = !counts_as_deleted(use.path);
  if (!use.has_name) use.status.st_nlink = 0;
  return use;
}

// On btrfs and overlayfs, /proc/PID/maps shows a different device than stat() does.
bool is_same_file(const FileUse& a, const FileUse& b) {
  return a.status.st_ino == b.status.st_ino &&
         (a.status.st_dev == b.status.st_dev || (!a.has_name && !b.has_name && a.path == b.path));
}

Vector<FileUses> group_by_file(Vector<FileUse> uses) {
  std::ranges::sort(uses, {},
                    [](const FileUse& u) { return std::pair(u.status.st_ino, u.status.st_dev); });
  Vector<FileUses> groups;
  for (FileUse& use : uses) {
    if (groups.empty() || !is_same_file(groups.back()[0], use)) groups.emplace_back();
    groups.back().push_back(std::move(use));
  }
  for (FileUses& group : groups) {
    std::ranges::sort(group, {}, [](const FileUse& u) {
      return std::tuple(!u.has_name, u.file == nullptr, u.mapping == nullptr, Text(u.path));
    });
  }
  return groups;
}

// Gives each further hard link that --own covers a group of its own, so that every name is
// restored.
void split_off_links(Vector<FileUses>& groups) {
  Vector<FileUses> links;
  for (FileUses& group : groups) {
    const String path = group[0].path;
    std::erase_if(group, [&](const FileUse& use) {
      if (use.is_open() || use.path == path) return false;
      links.push_back({use});
      return true;
    });
  }
  groups.insert(groups.end(), links.begin(), links.end());
}

}  // namespace

bool FileUse::may_write() const {
  if (file != nullptr) return file->writable();
  return mapping != nullptr && mapping->shared &&
         (mapping->has(kMayWrite) || (mapping->protection & PROT_WRITE) != 0);
}

Result<Vector<FileUses>> gather_uses(CaptureContext& capture, std::span<const LiveFile> files,
                                     std::span<const Ownership::Entry> named) {
  HardLinkFinder hard_links;
  Vector<FileUse> uses;
  for (const LiveFile& file : files) uses.push_back(use_by_description(file, hard_links));
  for (size_t index = 0; index < capture.snapshot.processes.size(); index++) {
    Process& process = capture.snapshot.processes[index];
    for (Mapping& mapping : process.mappings) {
      if (mapping.backing != Backing::kFile) continue;
      CR_ASSIGN(uses.emplace_back(), use_by_mapping(process, mapping, hard_links));
      uses.back().process = index;
    }
  }
  for (const Ownership::Entry& entry : named) {
    const bool is_link = S_ISLNK(entry.status.st_mode);
    const String path = is_link ? real_path(entry.path) : entry.path;
    const FileStatus status = is_link ? status_of(path).value_or({}) : entry.status;
    if (S_ISREG(status.st_mode) && !is_nfs_silly_rename(path)) uses.push_back({status, path, true});
  }
  Vector<FileUses> groups = group_by_file(std::move(uses));
  split_off_links(groups);
  return groups;
}

}  // namespace cr

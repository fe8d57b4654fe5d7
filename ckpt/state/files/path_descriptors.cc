// Saves and restores descriptors that only need their path opened again: directories, O_PATH
// descriptors, stateless devices such as /dev/null, and files under /proc and /sys.
#include <sys/sysmacros.h>

#include <algorithm>

#include "ckpt/state/files/common/saved_file.h"
#include "ckpt/state/files/common/unlinked_files.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

enum class PathClass : uint8_t {
  // An ordinary path. The job needs it, and it is relocated with the job's directory.
  kFileSystem = 0,
  kHost = 1,  // A device or a kernel file, which another host may lack.
  kDeletedDirectory = 2,
};

struct Path {
  OpenFileId id = kNoOpenFile;
  String path;
  PathClass place = PathClass::kFileSystem;
  uint32_t type = 0;  // S_IFMT bits.
  int64_t offset = 0;

  template <class V>
  void fields(V& v) {
    v(1, "open_file", id);
    v(2, "path", path);
    v(3, "place", place);
    v(4, "type", type);
    v(5, "offset", offset);
  }
};

Text stateless_device(const FileStatus& status) {
  constexpr struct {
    unsigned major, minor;
    Text path;
  } kDevices[] = {{1, 3, "/dev/null"},
                  {1, 5, "/dev/zero"},
                  {1, 7, "/dev/full"},
                  {1, 8, "/dev/random"},
                  {1, 9, "/dev/urandom"}};
  if (!S_ISCHR(status.st_mode)) return {};
  for (const auto& device : kDevices) {
    if (status.st_rdev == makedev(device.major, device.minor)) return device.path;
  }
  return {};
}

// Translates a path below /proc/PID of one of the job's processes. The process id may have changed,
// and only the main thread exists at this point of a restart.
String present_proc_path(Text path, const RestoreContext& restore_context) {
  if (!path.starts_with("/proc/")) return String(path);
  Text rest = path.substr(Text("/proc/").size());
  const auto pid = parse_signed(take_until(rest, '/'));
  if (!pid || std::ranges::count(restore_context.snapshot.processes, *pid, &Process::pid) == 0) {
    return String(path);
  }
  const int64_t now = restore_context.keep_ids ? *pid : own_pid();
  if (!rest.starts_with("task/")) return cat("/proc/", now, "/", rest);
  take_until(rest, '/');
  if (parse_signed(take_until(rest, '/')) != pid)
    log_warning("the job had ", quote(path),
                " open, and gets the first thread's file in its place");
  return cat("/proc/", now, "/task/", now, "/", rest);
}

Result<Fd> open_again(const Path& saved, int flags, const RestoreContext& restore_context) {
  flags = opening_flags(flags) | O_NONBLOCK | O_NOCTTY;
  if (saved.type == S_IFDIR) flags |= O_DIRECTORY;
  if (saved.type == S_IFLNK) flags |= O_NOFOLLOW;
  if (saved.place == PathClass::kHost)
    return open_file(present_proc_path(saved.path, restore_context), flags);
  const String path = restore_context.relocate(saved.path);
  if (saved.place == PathClass::kFileSystem) return open_file(path, flags);
  return make_deleted_directory(directory_name(path), flags, restore_context);
}

Result<Fd> open_or_substitute(const Path& saved, int flags, const RestoreContext& restore_context) {
  Result<Fd> file = open_again(saved, flags, restore_context);
  if (file.ok() || file.error().code == EMFILE) return file;
  if (saved.place != PathClass::kHost && !restore_context.context.settings.allow.files) return file;
  log_warning(file.error().message, "; the job finds it empty");
  if (saved.type == S_IFDIR) return make_deleted_directory("/tmp", O_RDONLY, restore_context);
  return open_file("/dev/null", opening_flags(flags));
}

struct Paths {
  using Record = ListRecord<Path, "paths">;

  static bool claims(const LiveFile& file) {
    if (file.fd < 0 || !file.link.starts_with('/')) return false;
    return S_ISDIR(file.status.st_mode) || (file.flags & O_PATH) != 0 ||
           !stateless_device(file.status).empty() || is_pseudo_file_system(file_system_of(file.fd));
  }

  static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> files) {
    Record record;
    for (const LiveFile& file : files) {
      Path saved{.id = file.id, .path = file.link, .type = file.status.st_mode & S_IFMT};
      if (const Text device = stateless_device(file.status); !device.empty()) {
        saved.path = device;
        saved.place = PathClass::kHost;
      } else if (is_pseudo_file_system(file_system_of(file.fd))) {
        saved.path = without_deleted_mark(file.link);
        saved.place = PathClass::kHost;
      } else if (file.link.ends_with(" (deleted)") && !leads_to(file.link, file.status)) {
        if (saved.type != S_IFDIR) {
          return transient_failure(describe_holder(capture, file.holders[0]), " refers to ",
                                   quote(file.link), ", which cannot be made again; close it");
        }
        saved.path = without_deleted_mark(file.link);
        saved.place = PathClass::kDeletedDirectory;
      }
      saved.offset = std::max(sys(SYS_lseek, file.fd, 0, SEEK_CUR), 0L);
      record.items.push_back(std::move(saved));
    }
    return record;
  }

  static Status check(const Record& record, const RestoreContext& restore_context) {
    for (const Path& saved : record.items) {
      CR_TRY(check_saved_path(saved.path));
      CR_ASSIGN(const OpenFile* file, saved_open_file(restore_context.snapshot, saved.id));
      if (saved.place != PathClass::kFileSystem || restore_context.context.settings.allow.files)
        continue;
      const Result<Fd> found = open_again(saved, file->flags, restore_context);
      if (found.ok()) continue;
      if ((found.error().code == ENOENT || found.error().code == ENOTDIR) &&
          will_be_recreated(restore_context.relocate(saved.path), restore_context))
        continue;
      return failure(found.error().message,
                     "; the job had it open, so bring it back, or go on with --allow files");
    }
    return {};
  }

  static Status restore(const Record& record, ReopenedFiles& reopened) {
    for (const Path& saved : record.items) {
      CR_ASSIGN(const OpenFile* description, reopened.saved(saved.id));
      CR_ASSIGN(Fd file, open_or_substitute(saved, description->flags, reopened.restore_context));
      // Errors are ignored, because a file that cannot seek is generated afresh for each reader.
      if (saved.offset != 0) sys(SYS_lseek, file.get(), saved.offset, SEEK_SET);
      CR_TRY(reopened.provide(saved.id, std::move(file)));
    }
    return {};
  }
};

}  // namespace

extern const Kind kPathKind = make_kind<Paths>(3, "path");

}  // namespace cr

// Undoes the job's writes to one file: restores its old bytes, size, mode and modification time.
#include "ckpt/state/files/undo/old_contents.h"
#include "ckpt/state/files/undo/undo.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/clock.h"

namespace cr {

using namespace journal;

namespace {

// A file up to this size is displaced whole. Of a larger file, only the parts that the undo
// overwrites or cuts off are kept.
constexpr uint64_t kMaxDisplacedWhole = 16 * kMiB;

// Keeps the bytes that the undo is about to overwrite or cut off, and reports the change.
Status displace(Undo& undo, ReadableFile& found, Vector<Range> overwritten, uint64_t old_size) {
  const String name = quote(found.name);
  std::erase_if(overwritten, [&](Range part) { return part.start >= found.size(); });
  if (overwritten.empty() && found.size() <= old_size) {
    undo.report.restored(cat(name, " has its bytes of the checkpoint again"));
  } else if (overwritten.empty()) {
    CR_ASSIGN(const String kept, undo.displaced.keep(found, old_size));
    undo.report.displaced(cat(name, " was cut back to its size at the checkpoint; the later ",
                              human_size(found.size() - old_size), " are in ", quote(kept)));
  } else {
    const bool whole = found.size() <= kMaxDisplacedWhole;
    if (!whole) {
      if (found.size() > old_size) append_range(overwritten, {old_size, found.size()});
      found.data = intersect({0, found.size()}, overwritten);
    }
    CR_ASSIGN(const String kept, undo.displaced.keep(found, 0));
    undo.report.displaced(cat(name, " was taken back to the checkpoint; ",
                              whole ? "what it held is in " : "the parts that differed are in ",
                              quote(kept)));
  }
  return {};
}

Status restore_bytes(Undo& undo, const OldContents& old, Epoch& epoch, const FileRecord& file,
                     const String& path) {
  CR_ASSIGN(ReadableFile found, open_readable(path, path));
  CR_ASSIGN(const Vector<Range> different, old.find_differences(found));
  if (different.empty() && found.size() == file.facts.size) return {};
  CR_ASSIGN(const Fd writer, open_despite_mode(path, O_WRONLY));
  const uint64_t size = found.size();
  CR_TRY(displace(undo, found, different, file.facts.size));
  CR_TRY(epoch.add_flags(file, kUndoing));
  // The two steps above wait for the disk, and someone may have appended to the file meanwhile.
  // Take a lease, which blocks other processes in open() on file systems that have leases, and then
  // check the size again.
  found.fd.close();
  take_lease(writer.get(), F_WRLCK);
  if (static_cast<uint64_t>(status_of(writer.get()).value_or({}).st_size) != size) {
    CR_TRY(epoch.add_flags(file, kHasOtherWriter));
    undo.leave(path, "something else is writing to it");
    return {};
  }
  CR_TRY(check(sys_retry(SYS_ftruncate, writer.get(), file.facts.size), "cannot cut ", quote(path),
               " back"));
  sys(SYS_fcntl, writer.get(), F_SETLEASE, F_UNLCK);
  CR_TRY(old.write(different, writer.get(), path));
  set_modified(path, file.facts.modified);
  return check(sys_retry(SYS_fsync, writer.get()), "cannot sync ", quote(path));
}

}  // namespace

Status undo_contents(Undo& undo, const EpochFiles& files, Epoch& epoch, const FileRecord& file) {
  const String path = files.locate(file.head.text());
  if (!file.has(kWritten | kMtimeSet | kModeSet)) return {};
  // The path of a nameless file is in the journal, whose own files are otherwise skipped.
  if (!file.has(kNameless) && undo.must_skip(path)) return {};
  const Result<FileStatus> found = status_of(path, AT_SYMLINK_NOFOLLOW);
  if (!found.ok() ||
      !files.is_same_file(file, undo.inodes.recorded_number(found->st_ino), *found)) {
    if (file.has(kWritten) && !file.has(kNameless | kInImage))
      undo.leave(path, found.ok() ? "someone else has replaced it" : "someone else has removed it");
    return {};
  }
  if (file.has(kWritten) && !file.has(kInImage)) {
    const OldContents old(files, file);
    if (files.has_other_writer(file, path, *found) ||
        (!file.has(kDataLost) && !old.can_restore_from(found->st_size))) {
      undo.leave(path, "someone else has written to it too, so the job's part may be there twice");
      return {};
    }
    if (file.has(kDataLost) || !old.is_sound()) {
      if (!std::ranges::binary_search(undo.in_image, path))
        undo.leave(path, "the journal lacks its old data");
      return {};
    }
    CR_TRY(restore_bytes(undo, old, epoch, file, path));
    if (file.has(kHasOtherWriter)) return {};
  }
  if (file.has(kModeSet) && !S_ISLNK(found->st_mode)) {
    sys(SYS_fchownat, AT_FDCWD, path.c_str(), -1, file.facts.group, 0);
    sys(SYS_fchmodat, AT_FDCWD, path.c_str(), file.facts.mode & ALLPERMS);
  }
  if (file.has(kWritten) ? !file.has(kInImage)
                         : to_nanoseconds(found->st_mtim) == file.explicit_mtime)
    set_modified(path, file.facts.modified);
  return {};
}

}  // namespace cr

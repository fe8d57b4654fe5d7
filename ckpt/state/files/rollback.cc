#include "ckpt/state/files/rollback.h"

#include <unistd.h>

#include <algorithm>

#include "ckpt/state/files/inherited.h"
#include "ckpt/state/files/path_names.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

constexpr size_t kMostMessages = 20;

// Whether the file holds nothing that the image is not about to write there again.
Result<bool> is_start_of_saved(const ReadableFile& found, const SavedFile& file,
                               const ImageReader& image) {
  if (found.size() > file.print.size || file.pieces.empty()) return found.size() == 0;
  Bytes ours;
  Bytes theirs;
  for (uint64_t at = 0; at < found.size(); at += ours.size()) {
    ours.resize(std::min(found.size() - at, kMiB));
    theirs.resize(ours.size());
    CR_TRY(image.read(file.pieces[0].content, at, ours));
    CR_TRY(read_at(found.fd.get(), theirs, at, found.name));
    if (ours != theirs) return false;
  }
  return true;
}

void restore_date(const SavedFile& file, int fd) {
  const timespec dates[2] = {{0, UTIME_OMIT}, to_timespec(file.print.modified)};
  sys(SYS_utimensat, fd, nullptr, dates, 0);
}

// A file of the user's own can be opened whatever its mode, but one that the user has protected
// since the checkpoint is left alone.
Status check_access(const SavedFile& file, const String& path) {
  const Result<FileStatus> status = status_of(path);
  if (!status.ok()) return {};
  const int wanted = (file.written ? W_OK : 0) | (file.print.depth != Depth::kSizeOnly ? R_OK : 0);
  const long access = sys(SYS_faccessat, AT_FDCWD, path.c_str(), wanted);
  const bool as_saved =
      status->st_uid == sys(SYS_geteuid) && (status->st_mode & ALLPERMS) == file.mode;
  return check(access == -EACCES && as_saved ? 0 : access, "cannot open ", quote(path),
               " as the job had it");
}

Status check_creatable(Text path) {
  String directory(directory_name(path));
  while (directory != "/" && !status_of(directory).ok()) directory = directory_name(directory);
  return check(sys(SYS_faccessat, AT_FDCWD, cat(directory, "/.").c_str(), W_OK | X_OK),
               "cannot put the missing ", quote(path), " back in ", quote(directory));
}

}  // namespace

Rollback::Rollback(const Restoration& restoration)
    : restoration_(restoration),
      then_(restoration.context, restoration.snapshot.context.settings.own,
            restoration.image.path()),
      now_(restoration.context, restoration.context.settings.own, restoration.image.path()),
      displaced_(displaced_directory(restoration.context)) {}

bool Rollback::is_own(const SavedFile& file, Text path) const {
  return file.role == FileRole::kOwn ? !now_.excludes(path) : now_.names(path);
}

// The restarter's standard input will do for the job's if it has the same bytes.
String Rollback::locate(const SavedFile& file) const {
  const auto serves = [&](const String& path) {
    return examine(file, path).value_or(State::kMissing) <= State::kGrown;
  };
  String path = restoration_.relocate(file.path);
  if (!file.standard_input || !has_inherited(restoration_.context, 0) ||
      file.role != FileRole::kOther) {
    return path;
  }
  const FileStatus input = status_of(0).value_or({});
  if (!S_ISREG(input.st_mode) || leads_to(path, input) || serves(path)) return path;
  return serves(descriptor_path(0)) ? descriptor_path(0) : path;
}

Result<Rollback::State> Rollback::examine(const SavedFile& file, const String& path) const {
  const Result<FileStatus> status = status_of(path);
  if (!status.ok() && status.error().code == ENOENT) return State::kMissing;
  if (!status.ok()) return status.error();
  if (file.print.depth == Depth::kSizeOnly) return by_size(file, *status);
  // Writes through a mapping need not alter any date.
  if (!file.written && file.role == FileRole::kOther && file.print.proves_untouched(*status)) {
    return State::kSame;
  }
  CR_ASSIGN(const ReadableFile found, open_readable(path, path));
  const State state = by_size(file, found.status);
  if (state == State::kShorter) return state;
  CR_ASSIGN(const bool recognised, starts_as_before(found, file.print));
  return recognised ? state : State::kDifferent;
}

Rollback::State Rollback::by_size(const SavedFile& file, const FileStatus& status) {
  const uint64_t size = status.st_size;
  if (size == file.print.size) return State::kSame;
  return size > file.print.size ? State::kGrown : State::kShorter;
}

String Rollback::describe(const SavedFile& file, Text path, State state) const {
  const Text change = state == State::kMissing ? " is missing"
                      : state == State::kShorter
                          ? " is shorter than at the checkpoint"
                          : " is different from what it was at the checkpoint";
  if (!is_own(file, path) || file.role != FileRole::kOwn) return cat(quote(path), change);
  return cat(quote(path), change, ", and at ", human_size(file.print.size),
             " it was too large to travel in the image without --own");
}

bool Rollback::is_edited_script(const SavedFile& file) const {
  return file.is_script && examine(file, locate(file)).value_or(State::kMissing) != State::kSame;
}

Status Rollback::check(const SavedFile& file) const {
  if (is_edited_script(file)) return {};
  const String path = locate(file);
  CR_TRY(check_access(file, path));
  const Result<FileStatus> status = status_of(path);
  if (status.ok() && !S_ISREG(status->st_mode)) {
    return failure(quote(path), " is not a regular file any more; move it away");
  }
  if (file.carried && !status.ok()) return check_creatable(path);
  if ((file.carried && is_own(file, path)) || restoration_.context.settings.allow.files) return {};
  CR_ASSIGN(const State state, examine(file, path));
  if (state <= State::kGrown) return {};
  return failure(describe(file, path, state),
                 "; bring back the file that the job had, or go on with --allow files");
}

Vector<Ownership::Entry> Rollback::find_latecomers(const SavedFiles& saved) const {
  if (!saved.has_patterns) return {};
  Vector<String> known;
  const auto add = [&](Text path) {
    known.push_back(restoration_.relocate(path));
    // The patterns give paths without symbolic links, and a directory may have become one.
    known.push_back(real_path(known.back()));
  };
  for (const String& path : saved.named) add(path);
  for (const String& path : saved.named_directories) add(path);
  for (const SavedFile& file : saved.files) {
    if (file.has_name()) add(file.path);
  }
  std::ranges::sort(known);
  Status unseen;  // What cannot be seen cannot be moved either.
  Vector<Ownership::Entry> found = then_.list_named(unseen);
  std::erase_if(found, [&](const Ownership::Entry& entry) {
    return std::ranges::binary_search(known, entry.path) ||
           is_inherited(restoration_.context, entry.status);
  });
  std::ranges::reverse(found);
  return found;
}

Status Rollback::check_tree(const SavedFiles& saved) const {
  for (const Ownership::Entry& entry : find_latecomers(saved)) {
    if (!S_ISREG(entry.status.st_mode)) continue;
    long access = sys(SYS_faccessat, AT_FDCWD, String(directory_name(entry.path)).c_str(), W_OK);
    if (access == 0 && entry.status.st_uid != sys(SYS_geteuid)) {
      access = sys(SYS_faccessat, AT_FDCWD, entry.path.c_str(), R_OK);
    }
    if (access == 0 || access == -ENOENT) continue;
    return failure(system_failure(access, "cannot move ", quote(entry.path),
                                  " away, which --own covers and the checkpoint did not see")
                       .message,
                   ", or leave it be with --shared");
  }
  return {};
}

Status Rollback::restore_tree(const SavedFiles& saved) {
  for (const Ownership::Entry& entry : find_latecomers(saved)) CR_TRY(move_away(entry));
  for (const String& directory : saved.named_directories) {
    const String path = restoration_.relocate(directory);
    if (!now_.excludes(path)) CR_TRY(make_directories(path));
  }
  return {};
}

Status Rollback::move_away(const Ownership::Entry& entry) {
  if (S_ISDIR(entry.status.st_mode)) {
    sys(SYS_unlinkat, AT_FDCWD, entry.path.c_str(), AT_REMOVEDIR);  // If it is empty by now.
  } else if (S_ISREG(entry.status.st_mode)) {
    CR_ASSIGN(const String kept, displaced_.move_here(entry.path));
    report(
        cat(quote(entry.path), " did not exist at the checkpoint, and was moved to ", quote(kept)));
  }
  return {};
}

Result<String> Rollback::restore(const SavedFile& file) {
  const String path = locate(file);
  const bool own = is_own(file, path);
  const Result<FileStatus> status = status_of(path);
  // check() has read the file already, unless it had no reason to refuse.
  const bool checked = status.ok() && !file.carried && !restoration_.context.settings.allow.files;
  CR_ASSIGN(const State state, checked ? by_size(file, *status) : examine(file, path));
  if (state == State::kGrown && own) {
    CR_TRY(cut_back(file, path));
  } else if (state == State::kGrown) {
    log_warning(quote(path), " has grown since the checkpoint, and is left as it is",
                file.written ? "; lines may appear twice. If only this job writes to it, --own "
                               "takes it back in time"
                             : "");
  } else if (state != State::kSame && file.carried && (own || state == State::kMissing)) {
    CR_TRY(put_back(file, path, state));
  } else if (state != State::kSame) {
    if (!restoration_.context.settings.allow.files) return failure(describe(file, path, state));
    log_warning(describe(file, path, state), "; going on because of --allow files");
    if (state == State::kMissing) return String();
  } else if (file.print.depth == Depth::kSampled &&
             to_nanoseconds(status->st_mtim) != file.print.modified) {
    log_warning(quote(path),
                " has a new date and is too large to compare in full; samples of it "
                "are as they were");
  }
  return path;
}

Status Rollback::cut_back(const SavedFile& file, const String& path) {
  CR_ASSIGN(const ReadableFile found, open_readable(path, path));
  CR_ASSIGN(const Fd writer, open_despite_mode(path, O_WRONLY));
  CR_ASSIGN(const String kept, displaced_.keep(found, file.print.size));
  CR_TRY(cr::check(sys_retry(SYS_ftruncate, writer.get(), file.print.size), "cannot cut ",
                   quote(path), " back"));
  restore_date(file, writer.get());
  report(cat(quote(path), " was cut back to its size at the checkpoint; the later ",
             human_size(found.size() - file.print.size), " are in ", quote(kept)));
  return {};
}

// The file keeps its inode where it can, so that its other names and its readers follow. Returns
// where its bytes are kept, if they were worth keeping.
Result<String> Rollback::empty_for_rewriting(const SavedFile& file, const String& path) {
  CR_ASSIGN(const ReadableFile found, open_readable(path, path));
  const Result<Fd> writer = open_file(path, O_WRONLY);
  const bool is_anothers = found.status.st_nlink > 1 && found.status.st_ino != file.print.inode;
  if (!writer.ok() || is_anothers) return displaced_.move_here(path);
  CR_ASSIGN(const bool redundant, is_start_of_saved(found, file, restoration_.image));
  CR_ASSIGN(const String kept, redundant ? String() : displaced_.keep(found, 0));
  CR_TRY(cr::check(sys_retry(SYS_ftruncate, writer->get(), 0), "cannot write ", quote(path)));
  return kept;
}

Status Rollback::put_back(const SavedFile& file, const String& path, State state) {
  CR_ASSIGN(const String kept,
            state == State::kMissing ? String() : empty_for_rewriting(file, path));
  CR_TRY(make_directories(directory_name(path)));
  CR_ASSIGN(Fd writer, open_file(path, O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR));
  // First, since a restart that is killed after the last byte leaves the next nothing to do.
  sys(SYS_fchmod, writer.get(), file.mode & ACCESSPERMS);
  CR_TRY(write_saved_bytes(file, writer.get(), restoration_.image));
  restore_date(file, writer.get());
  CR_TRY(cr::check(writer.close(), "cannot write ", quote(path)));
  if (!kept.empty()) {
    report(cat(quote(path), " was put back from the image; what it held is in ", quote(kept)));
  } else if (++harmless_changes_ <= kMostMessages) {
    log_info(quote(path), " was put back from the image");
  }
  return {};
}

void Rollback::report(const String& change) {
  if (++changes_ <= kMostMessages) write_log_line("", change);
}

void Rollback::summarize() const {
  if (harmless_changes_ > kMostMessages) {
    log_info(harmless_changes_ - kMostMessages, " more files were put back from the image");
  }
  if (changes_ <= kMostMessages) return;
  write_log_line(
      "", cat(changes_ - kMostMessages, " more files went back in time; what they held is in ",
              quote(displaced_directory(restoration_.context))));
}

}  // namespace cr

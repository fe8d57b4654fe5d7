#include "ckpt/state/files/rewrite.h"

#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

// Empties the file or moves it away. The inode is kept where possible, so that other hard links and
// open readers see the restored data. Returns the path of the displaced copy, or an empty string if
// no copy was needed.
Result<String> empty_for_rewriting(const SavedFile& file, const String& path,
                                   const ImageReader& image, DisplacedFiles& displaced) {
  CR_ASSIGN(const ReadableFile found, open_readable(path, path));
  const Result<Fd> writer = open_file(path, O_WRONLY);
  const bool is_unrelated_file =
      found.status.st_nlink > 1 && !file.fingerprint.is_same_inode(path, found.status);
  if (!writer.ok() || is_unrelated_file) return displaced.move_here(path);
  CR_ASSIGN(const bool redundant, is_prefix_of_saved_data(found, file, image));
  CR_ASSIGN(const String kept, redundant ? String() : displaced.keep(found, 0));
  CR_TRY(check(sys_retry(SYS_ftruncate, writer->get(), 0), "cannot write ", quote(path)));
  return kept;
}

}  // namespace

Result<bool> is_prefix_of_saved_data(const ReadableFile& found, const SavedFile& file,
                                     const ImageReader& image) {
  if (found.size() > file.fingerprint.size || file.pieces.empty()) return found.size() == 0;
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

Status truncate_to_saved_size(const SavedFile& file, const String& path, DisplacedFiles& displaced,
                              ChangeReport& report) {
  CR_ASSIGN(const ReadableFile found, open_readable(path, path));
  CR_ASSIGN(const Fd writer, open_despite_mode(path, O_WRONLY));
  CR_ASSIGN(const String kept, displaced.keep(found, file.fingerprint.size));
  CR_TRY(check(sys_retry(SYS_ftruncate, writer.get(), file.fingerprint.size), "cannot cut ",
               quote(path), " back"));
  set_modified(path, file.fingerprint.modified);
  report.displaced(cat(quote(path), " was cut back to its size at the checkpoint; the later ",
                       human_size(found.size() - file.fingerprint.size), " are in ", quote(kept)));
  return {};
}

Status rewrite_from_image(const SavedFile& file, const String& path, const ImageReader& image,
                          DisplacedFiles& displaced, ChangeReport& report) {
  CR_ASSIGN(const String kept,
            status_of(path).ok() ? empty_for_rewriting(file, path, image, displaced) : String());
  CR_TRY(make_directories(directory_name(path)));
  CR_ASSIGN(Fd writer, open_file(path, O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR));
  // Set the mode before writing. If the restart is killed after the last byte, the next restart
  // finds the content correct and does not touch the file.
  const Status has_mode = check(sys(SYS_fchmod, writer.get(), file.mode & ACCESSPERMS),
                                "cannot give ", quote(path), " its old mode");
  if (!has_mode.ok()) log_warning(has_mode.error().message);
  CR_TRY(write_saved_bytes(file, writer.get(), image));
  CR_TRY(check(writer.close(), "cannot write ", quote(path)));
  set_modified(path, file.fingerprint.modified);
  if (kept.empty()) {
    report.restored(cat(quote(path), " was put back from the image"));
  } else {
    report.displaced(
        cat(quote(path), " was put back from the image; what it held is in ", quote(kept)));
  }
  return {};
}

}  // namespace cr

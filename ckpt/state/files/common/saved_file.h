// The image's record of the job's regular files, both linked and unlinked.
#pragma once

#include "ckpt/state/files/common/fingerprint.h"
#include "ckpt/state/kind/kind.h"

namespace cr {

inline constexpr uint32_t kFileKindId = 2;

inline constexpr Text kSharedMemoryDirectory = "/dev/shm";
inline constexpr Text kMemfdPrefix = "/memfd:";  // How /proc shows the path of a memfd.

enum class FileRole : uint8_t {
  // Compared with its fingerprint at a restart. The journal may take it back, but the image does so
  // only if the file is missing or the restart's --own names it.
  kOther = 0,
  kOwn = 1,      // Rolled back to the checkpoint at a restart.
  kDeleted = 2,  // Recreated as an unlinked file, if possible in its old directory.
  kMemory = 3,   // Recreated as a memfd. `path` is the memfd's name.
};

// One open file description of the file, with its offset.
struct FileOpening {
  OpenFileId id = kNoOpenFile;
  int64_t offset = 0;

  template <class V>
  void fields(V& v) {
    v(1, "open_file", id);
    v(2, "offset", offset);
  }
};

// A range of a file's data that is stored in the image.
struct FilePiece {
  uint64_t offset = 0;
  ContentId content = kNoContent;

  template <class V>
  void fields(V& v) {
    v(1, "offset", offset);
    v(2, "content", content);
  }
};

struct SavedFile {
  String path;
  FileRole role = FileRole::kOther;
  uint32_t mode = 0;
  Fingerprint fingerprint;  // An unlinked file has only the size and the times here.
  // `pieces` holds all of the file's data. A file with a path has at most one piece.
  bool carried = false;
  Vector<FilePiece> pieces;
  Vector<FileOpening> openings;
  bool written = false;  // The job has it open for writing, or can write to it through a mapping.
  bool sequential = false;      // The job has it open only for writing, and at its end.
  bool standard_input = false;  // The job has it as descriptor 0, and does not write to it.
  // The file still has a link, but the job cannot open it by any known path.
  bool out_of_reach = false;
  int seals = 0;  // The result of F_GET_SEALS, for an unlinked file.
  // Scripts are carried. If the file has changed, the job goes on reading the saved copy.
  bool is_script = false;
  bool temporary = false;           // See temporary_files.h.
  bool mapped_for_writing = false;  // A shared mapping of it is writable, or may be made writable.

  bool has_name() const { return role == FileRole::kOther || role == FileRole::kOwn; }

  template <class V>
  void fields(V& v) {
    v(1, "path", path);
    v(2, "role", role);
    v(3, "mode", mode);
    v(4, "fingerprint", fingerprint);
    v(5, "carried", carried);
    v(6, "pieces", pieces);
    v(7, "openings", openings);
    v(8, "written", written);
    v(9, "sequential", sequential);
    v(10, "standard_input", standard_input);
    v(11, "out_of_reach", out_of_reach);
    v(12, "seals", seals);
    v(13, "is_script", is_script);
    v(20, "temporary", temporary);
    v(21, "mapped_for_writing", mapped_for_writing);
  }
};

// A path that the job has created in a temporary directory. A regular file also has a SavedFile,
// under one of its hard links.
struct TemporaryEntry {
  String path;
  uint32_t mode = 0;  // Includes the file type bits.
  int64_t modified = 0;
  // A symbolic link's target. For a hard link, the path under which the file is saved.
  String target;

  template <class V>
  void fields(V& v) {
    v(1, "path", path);
    v(2, "mode", mode);
    v(3, "modified", modified);
    v(4, "target", target);
  }
};

// Describes the journal's log that the job had mapped at the checkpoint. The next epoch's log gets
// the same capacity and the following tag. JobContext::journal is that next epoch's directory.
struct JournalState {
  uint32_t capacity = 0;  // The size that the log may reach, in bytes.
  uint32_t tag = 0;       // See journal::TaggedWord.
  uint32_t log_size = 0;  // The bytes in use; see journal::NewEpoch::min_size.
  bool evicted = false;   // The job exited at this checkpoint, and so changed no file after it.

  template <class V>
  void fields(V& v) {
    v(1, "capacity", capacity);
    v(2, "tag", tag);
    v(3, "log_size", log_size);
    v(4, "evicted", evicted);
  }
};

struct SavedFiles {
  Vector<SavedFile> files;
  // The paths that --own covered at the checkpoint. Any other path that --own covers at a restart
  // was created later.
  Vector<String> named;
  Vector<String> named_directories;
  // --own was given. This keeps the record in the image even if --own covers nothing yet.
  bool has_patterns = false;
  JournalState journal;
  Vector<TemporaryEntry> temporary_entries;  // Sorted by path.
  Vector<String> temporary_directories;  // The directories that the job itself has set as $TMPDIR.
  // This keeps the record in the image of a part, whose restart must pass the barriers for files.
  bool is_of_part = false;

  template <class V>
  void fields(V& v) {
    v(1, "files", files);
    v(2, "named", named);
    v(3, "named_directories", named_directories);
    v(4, "has_patterns", has_patterns);
    v(5, "journal", journal);
    v(6, "temporary_entries", temporary_entries);
    v(7, "temporary_directories", temporary_directories);
    v(8, "is_of_part", is_of_part);
  }
};

// A file of the job's own up to this size is carried in the image even if --own does not name it.
inline constexpr uint64_t kMaxCarriedOwnFile = 16 * kMiB;

// Decodes the snapshot's record of regular files. Empty if the record is absent or damaged.
SavedFiles saved_files_of(const Snapshot& snapshot);
// Returns the sorted paths that a restart creates from the image if they are missing.
Vector<String> paths_in_image(const RestoreContext& restore_context);
// Whether the image or the journal will recreate a missing path. `path` is already relocated.
bool will_be_recreated(Text path, const RestoreContext& restore_context);

// Writes the saved data into the empty file `fd`, and sets its size.
Status write_saved_bytes(const SavedFile& file, int fd, const ImageReader& image);

}  // namespace cr

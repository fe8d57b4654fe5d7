// The record of the job's regular files, with and without names.
#pragma once

#include "ckpt/state/files/fingerprint.h"
#include "ckpt/state/kind.h"

namespace cr {

extern const Kind kFileKind;

enum class FileRole : uint8_t {
  kOther = 0,    // Recognised, and never altered.
  kOwn = 1,      // Goes back in time with the job.
  kDeleted = 2,  // Made again without a name, near where it was.
  kMemory = 3,   // Made again as a memfd. Its path is the memfd's name.
};

struct Opening {
  OpenFileId id = kNoOpenFile;
  int64_t offset = 0;

  template <class V>
  void fields(V& v) {
    v(1, "open_file", id);
    v(2, "offset", offset);
  }
};

// Part of a file's bytes.
struct Piece {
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
  Fingerprint print;     // Of a file without a name, only the size and dates.
  bool carried = false;  // If so, the pieces are all its data. One with a name has one at most.
  Vector<Piece> pieces;
  Vector<Opening> openings;
  bool written = false;     // The job has it open for writing.
  bool sequential = false;  // And only for writing, at its end.
  bool standard_input = false;
  bool out_of_reach = false;  // It has a name, but not one that the job could open.
  int seals = 0;
  bool is_script = false;  // Carried. If the file has changed, the job reads on in a copy.
  bool temporary = false;  // See temporary_files.h.
  bool mapped_for_writing = false;

  bool has_name() const { return role == FileRole::kOther || role == FileRole::kOwn; }

  template <class V>
  void fields(V& v) {
    v(1, "path", path);
    v(2, "role", role);
    v(3, "mode", mode);
    v(4, "fingerprint", print);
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

// A name that the job has created in a temporary directory. A regular file has a SavedFile too,
// under one of its names.
struct TemporaryEntry {
  String path;
  uint32_t mode = 0;  // With the type.
  int64_t modified = 0;
  String target;  // Of a symbolic link, or the name under which a hard link's file is saved.

  template <class V>
  void fields(V& v) {
    v(1, "path", path);
    v(2, "mode", mode);
    v(3, "modified", modified);
    v(4, "target", target);
  }
};

// Of the log that the job had mapped at the checkpoint. JobContext::journal names the next one.
struct JournalState {
  uint32_t capacity = 0;
  uint32_t tag = 0;
  uint32_t log_size = 0;
  bool evicted = false;  // The job exits at this checkpoint, and so changes nothing after it.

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
  // Everything that --own covered. What it covers beyond these at a restart has come later.
  Vector<String> named;
  Vector<String> named_directories;
  bool has_patterns = false;  // Keeps the record in the image when --own covers nothing yet.
  JournalState journal;
  Vector<TemporaryEntry> temporary_entries;  // In order of path.
  Vector<String> temporary_directories;      // Those that the job has set as $TMPDIR itself.

  template <class V>
  void fields(V& v) {
    v(1, "files", files);
    v(2, "named", named);
    v(3, "named_directories", named_directories);
    v(4, "has_patterns", has_patterns);
    v(5, "journal", journal);
    v(6, "temporary_entries", temporary_entries);
    v(7, "temporary_directories", temporary_directories);
  }
};

// An own file up to this size travels in the image even if --own does not name it.
inline constexpr uint64_t kMostCarriedOwn = 16 * kMiB;

// Also gives each mapping with Backing::kFile its open file.
Result<SavedFiles> capture_files(Capture& capture, std::span<const LiveFile> files);

// Empty if the snapshot has no such record, or a damaged one.
SavedFiles saved_files_of(const Snapshot& snapshot);
// The files and directories that a restart creates from the image if they are missing, in order.
Vector<String> paths_in_image(const Restoration& restoration);
// Whether the image or the journal brings a missing directory or file back. The path is as of now.
bool comes_back(Text path, const Restoration& restoration);

// Gives an empty file the saved size and data.
Status write_saved_bytes(const SavedFile& file, int fd, const ImageReader& image);

}  // namespace cr

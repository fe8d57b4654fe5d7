// The on-disk format of the journal, which records a job's changes to files; see docs/journal.md.
// An epoch is the time from one checkpoint to the next, and has a directory of its own:
//
//   log    a header, a hash index and records; every process of the job maps it
//   data   the old bytes of files that the job has overwritten
//   N      a hard link that keeps a deleted file, where N is the offset of the file's record
//   inodes the new inode numbers of the files that an unfinished undo has recreated
//   .gitignore
//
// The header and each record have two parts. The "facts" are written once, and are covered by the
// checksum. The fields after the facts are the "state", which changes as the job goes on.
#pragma once

#include <atomic>
#include <climits>

#include "ckpt/base/range.h"

namespace cr::journal {

inline constexpr Text kMagic = "CKPTJRNL";
inline constexpr uint32_t kVersion = 1;
inline constexpr Text kLogName = "log";
inline constexpr Text kDataName = "data";
inline constexpr Text kInodesName = "inodes";
// A hard link cannot cross mounts. The links to deleted files on another mount go in a directory
// there, whose name is this prefix and the epoch's name.
inline constexpr Text kLinkDirectoryPrefix = "/.ckpt-deleted-";

// Where a record starts in the log. 0 means none.
using Offset = uint32_t;

inline constexpr uint32_t kAlignment = 16;
inline constexpr uint32_t kBucketCount = 1 << 14;
inline constexpr Offset kIndexStart = 8 * kKiB;
inline constexpr Offset kFirstRecord = kIndexStart + kBucketCount * sizeof(Offset);

// The log gets disk space in steps of this size. No record reaches the last byte of a step, because
// reserve_space() writes that byte where there is no fallocate().
inline constexpr Offset kGrowthStep = 128 * kKiB;

enum HeaderFlag : uint32_t {
  kHasSuccessor = 1 << 0,     // Header::successor is the directory of the next epoch.
  kWantsCheckpoint = 1 << 1,  // The journal has grown large, or has lost old data.
  kReleased = 1 << 2,         // The epoch's old data was deleted, to free disk space for the job.
  kOverflowed = 1 << 3,       // A change is missing, since its record did not fit.
  kSuperseded = 1 << 4,       // The job has gone on under another image.
  kHasWriteErrors = 1 << 5,   // Some FileRecord::write_error is set.
  // A process has asked the leader for an early checkpoint, which happens once in an epoch.
  kAskedForCheckpoint = 1 << 6,
  // The journal holds a hard link to a file that still has other names, so the wrappers of stat()
  // must correct its link count.
  kLinksNamedFile = 1 << 7,
  // The next epoch begins with an image that was committed. This one is kept for an older image.
  // An undo also sets this on each earlier epoch that it reaches.
  kClosed = 1 << 8,
  // Header::successor names the epoch of an eviction's image. That epoch exists only once the job
  // has resumed.
  kEndsInEviction = 1 << 9,
  // The log is that of one part, and the job's other nodes may change the same files. Each record
  // but a note then has a ticket.
  kSpansNodes = 1 << 10,
};

struct Header {
  struct Facts {
    char magic[8] = {};
    uint32_t version = 0;
    uint32_t capacity = 0;  // The size that the log may reach, and that processes map.
    uint64_t job = 0;       // The job's Origin::id.
    uint64_t epoch = 0;     // The number that names the epoch's directory.
    // The log's inode number. If the log is found with another number, the journal is a copy.
    uint64_t inode = 0;
    uint64_t supervisor = 0;  // As in JobContext.
    int64_t started = 0;      // CLOCK_REALTIME.
    // The journal asks for no checkpoint before this time of CLOCK_REALTIME.
    int64_t earliest_checkpoint = 0;
    uint32_t tag = 0;  // The tag of this log's TaggedWords.
    // 0 if no image refers to this epoch. The log then only lists the job's temporary files.
    uint32_t keeps_old_data = 0;
    uint64_t run = 0;  // How often the job had been restarted.
    char boot_id[40] = {};
  } facts;
  uint64_t checksum = 0;

  std::atomic<uint32_t> flags = 0;
  std::atomic<Offset> end = 0;        // Where the next record goes.
  std::atomic<Offset> allocated = 0;  // The log has disk space up to here.
  Offset settings_end = 0;            // The notes that describe the job end here.
  Offset undone_from = 0;             // If not 0, a restart has undone the records from here on.
  // Rises when a rename changes what paths mean. It is unrelated to the image's generation.
  std::atomic<uint32_t> generation = 0;
  // Rises when the job removes a directory, so that the wrappers drop the directory paths that they
  // have cached.
  std::atomic<uint32_t> directories_removed = 0;
  std::atomic<Offset> synced_end = 0;    // The records before this are on disk.
  std::atomic<int64_t> next_sync = 0;    // See Log::sync_if_affordable().
  std::atomic<uint64_t> data_size = 0;   // The size of the data file, including its holes.
  std::atomic<uint64_t> bytes_held = 0;  // The disk space of the old data and of the linked files.
  char successor[PATH_MAX] = {};
};
static_assert(sizeof(Header::Facts) == 120 && sizeof(Header) <= kIndexStart);

enum class RecordType : uint8_t { kFile = 1, kName = 2, kRename = 3, kBlocks = 4, kNote = 5 };

// Orders the records of all nodes. A record takes its ticket after it has read the old state, and
// before the change is made. So the record with the lowest ticket has the state of the checkpoint.
using Ticket = uint64_t;

// Begins every record. The facts follow, then the state, then perhaps a Ticket, and last a text
// with a terminating null.
struct RecordHead {
  std::atomic<uint32_t> checksum = 0;  // Written last, and never 0 in a finished record.
  std::atomic<Offset> next_in_bucket = 0;
  RecordType type{};
  uint8_t facts_size = 0;
  uint16_t text_start = 0;
  uint32_t text_size = 0;

  uint32_t size() const { return round_up(uint64_t{text_start} + text_size + 1, kAlignment); }
  Text text() const { return {reinterpret_cast<const char*>(this) + text_start, text_size}; }
};
static_assert(sizeof(RecordHead) == 16);

// A number of 48 bits, stored together with the tag of its log. The wrapper of write() updates the
// number without blocking signals, so a checkpoint may replace the log between the moment at which
// a thread finds the word and the moment at which it stores to the word. The store then has no
// effect, since the new log has another tag.
class TaggedWord {
 public:
  static constexpr uint64_t kLargest = (uint64_t{1} << 48) - 1;

  void initialize(uint32_t tag, uint64_t value) { word_ = uint64_t{tag} << 48 | value; }
  uint64_t value() const { return word_.load(std::memory_order_acquire) & kLargest; }

  template <class Change>
  void update(uint32_t tag, Change change) {
    uint64_t word = word_.load(std::memory_order_relaxed);
    while (word >> 48 == tag &&
           !word_.compare_exchange_weak(
               word, (word & ~kLargest) | std::min(change(word & kLargest), kLargest))) {
    }
  }

 private:
  std::atomic<uint64_t> word_ = 0;
};

enum FileFlag : uint32_t {
  kWritten = 1 << 0,  // The job has changed the file's content, or may have.
  // The job has done more than append, so the size does not show whether another process has
  // written to the file.
  kWrittenInPlace = 1 << 1,
  kMtimeSet = 1 << 2,  // The job has set the modification time, as with utimensat().
  kModeSet = 1 << 3,   // The job has set the mode, the owner or the group.
  // The job can write to the file without a system call, as through a shared mapping.
  kWritableWithoutCalls = 1 << 4,
  kHasOtherWriter = 1 << 5,  // A process outside the job has changed the file too.
  kMarked = 1 << 6,          // The file has had this job's WriterMark in this epoch.
  // The file is never rolled back: it is a standard stream, or matches --shared.
  kIgnored = 1 << 7,
  kLinked = 1 << 8,         // A hard link in the journal keeps the file.
  kToBeRecreated = 1 << 9,  // No link keeps the file, so the undo creates it again.
  kGone = 1 << 10,  // The file has no name any more, and another file may have its inode number.
  kDataLost = 1 << 11,  // Old data that the job has destroyed could not be kept.
  // The job had deleted the file before this epoch. The record's path is the journal's hard link to
  // the file.
  kNameless = 1 << 12,
  // A restart has begun to roll the file back, and so has changed its modification time.
  kUndoing = 1 << 13,
  kInImage = 1 << 14,  // The image restores the file's data, so the journal does not.
  // The job has renamed the file to a path that --shared matches, and the file stays there. So the
  // undo gives the old name a copy.
  kMovedToShared = 1 << 15,
};

// The original state of a file or directory that the job has changed. The text is its original
// path, and is empty if the job created the file in this epoch.
struct FileRecord {
  static constexpr RecordType kType = RecordType::kFile;
  static constexpr uint64_t kMaxBlocks = 1024;

  RecordHead head;
  struct Facts {
    uint64_t device = 0;
    uint64_t inode = 0;
    uint64_t size = 0;
    int64_t modified = 0;  // The modification time, in nanoseconds.
    uint32_t mode = 0;
    uint32_t group = 0;
  } facts;
  TaggedWord activity;      // See other_writers.h.
  TaggedWord largest_size;  // The original size, plus all that the job has appended.
  // The modification time that the job has last set explicitly, as with utimensat().
  std::atomic<int64_t> explicit_mtime = 0;
  std::atomic<uint32_t> flags = 0;
  // The errno of a write error that a checkpoint's sync has consumed, so that the job has not seen
  // it.
  std::atomic<int32_t> write_error = 0;
  // A bit for each block whose old bytes are in the data file. The record of a new file ends before
  // this field.
  std::atomic<uint64_t> kept_blocks[kMaxBlocks / 64] = {};

  bool is_new() const { return head.text_size == 0; }
  bool has(uint32_t any_of) const { return (flags & any_of) != 0; }

  // Each block costs a sync, so a larger file has larger blocks.
  uint64_t block_size() const { return round_up(facts.size / kMaxBlocks + 1, 64 * kKiB); }
  bool has_kept(uint64_t block) const {
    return (kept_blocks[block % kMaxBlocks / 64] >> block % 64 & 1) != 0;
  }
};

enum class NameState : uint32_t {
  kReusable = 0,      // The job's further changes to the name use this same record.
  kUsedByOthers = 1,  // A process outside the job has used the name since.
  // A call has failed to remove or replace the directory at this path. The next change to the path
  // needs a new record, so that the undo restores the directory before it undoes changes inside it.
  kCallFailed = 2,
  // Another node may change the name next, so each change needs a ticket of its own.
  kOpenToOtherNodes = 3,
};

// A name that the job has created, replaced or removed. The text is its path. If the name was a
// symbolic link, a null and the link's target follow.
struct NameRecord {
  static constexpr RecordType kType = RecordType::kName;

  RecordHead head;
  struct Facts {
    uint32_t generation = 0;  // Header::generation when the record was made.
    Offset before = 0;        // The FileRecord of the file that had the name, or 0 if none had.
  } facts;
  // The FileRecord of the file to which the job has last given the name.
  std::atomic<Offset> after = 0;
  // The number of calls in progress that may have changed the name.
  std::atomic<uint32_t> calls_open = 0;
  // In any state but kReusable, the job's next change to the name gets a new record.
  std::atomic<NameState> state = NameState::kReusable;

  Text path() const { return head.text().data(); }
  Text link_target() const {
    return head.text().substr(std::min(path().size() + 1, size_t{head.text_size}));
  }
};

// kOpen means that the call is in progress, or that its process died before noting the result.
enum class CallState : uint32_t { kOpen = 0, kSucceeded = 1, kFailed = 2 };

// A rename of a directory, or of a file that is older than the epoch. The text is the old path, a
// null and the new path.
struct RenameRecord {
  static constexpr RecordType kType = RecordType::kRename;

  RecordHead head;
  struct Facts {
    Offset file = 0;       // The FileRecord of the file that was renamed.
    Offset exchanged = 0;  // The file that took the old path, with RENAME_EXCHANGE.
    int64_t time = 0;      // CLOCK_REALTIME.
  } facts;
  std::atomic<CallState> state = CallState::kOpen;

  Text from() const { return head.text().data(); }
  Text to() const {
    return head.text().substr(std::min(from().size() + 1, size_t{head.text_size}));
  }
};

// Old bytes of a file. If two records cover a block, the earlier one has the right bytes.
struct BlocksRecord {
  static constexpr RecordType kType = RecordType::kBlocks;

  RecordHead head;
  struct Facts {
    uint64_t file = 0;      // The Offset of the file's FileRecord.
    Range range;            // The offsets of the bytes in the job's file.
    uint64_t position = 0;  // The offset of the bytes in the data file.
    uint64_t checksum = 0;  // See old_data.h.
  } facts;
};

enum class NoteKind : uint32_t {
  // These notes describe the job, and come first in the log.
  kEpochDirectory = 1,
  kPredecessor = 2,  // The directory of the epoch before.
  kJobDirectory = 3,
  kTemporaryDirectory = 4,
  kSharedPattern = 5,  // As Glob::encoded() gives it.

  // A temporary file that the job has created in an earlier epoch, and that images carry.
  kTemporaryFile = 6,
  // A program that runs without the wrappers, so that its changes to files are not recorded.
  kUnobservedProgram = 7,
  kUnrecordedChange = 8,            // A path whose change has no other record.
  kLinkDirectory = 9,               // Where links are kept on a mount other than the journal's.
  kProgramTemporaryDirectory = 10,  // A $TMPDIR that the job has set for one of its programs.

  // Two inode numbers: that by which the epoch before knows a file, and that which a restart has
  // given the file since.
  kEarlierInode = 11,
  // An inode number, and the path of a link to that file in an earlier epoch.
  kEarlierLink = 12,
};

struct NoteRecord {
  static constexpr RecordType kType = RecordType::kNote;

  RecordHead head;
  struct Facts {
    NoteKind kind{};
  } facts;
};

// The checksum includes `offset`, the record's place in the log, so that a copy of a record at
// another place is not valid.
uint32_t checksum_of(const RecordHead& record, Offset offset);
uint64_t checksum_of(const Header::Facts& facts);
uint64_t hash_bytes(ByteView bytes, uint64_t seed);

}  // namespace cr::journal

// Log appends records to an epoch's mapped log, and looks them up. Any number of processes append
// at once without a lock, so a process that is killed blocks no other. Nothing here needs an
// allocator. The caller must block all signals.
#pragma once

#include "ckpt/base/function_ref.h"
#include "ckpt/base/stack_text.h"
#include "ckpt/journal/format.h"
#include "ckpt/sys/file.h"

namespace cr::journal {

using PathText = StackText<PATH_MAX>;

class Log {
 public:
  Log() = default;
  // `address` is where the log is mapped. `directory` is the epoch's directory, and must be
  // followed by a null. It is empty for a log that is only in memory.
  Log(uint64_t address, Text directory) : start_(pointer_to(address)), directory_(directory) {}

  bool valid() const { return start_ != nullptr; }
  Header& header() const { return *reinterpret_cast<Header*>(start_); }
  Text directory() const { return directory_; }
  uint32_t tag() const { return header().facts.tag; }
  bool keeps_old_data() const { return header().facts.keeps_old_data != 0; }
  bool spans_nodes() const { return (header().flags & kSpansNodes) != 0; }
  Offset end() const { return std::min<Offset>(header().end, header().allocated); }
  ByteView bytes() const { return {start_, end()}; }

  template <class Record>
  Record& at(Offset offset) const {
    return *reinterpret_cast<Record*>(start_ + offset);
  }
  template <class Record>
  Offset offset_of(const Record& record) const {
    return static_cast<Offset>(address_of(&record) - address_of(start_));
  }

  // This function and the add_ functions below return null if the log is full. If there is a
  // `second` text, it is stored after `text` and a null.
  template <class Record>
  Record* append(const typename Record::Facts& facts, Text text = {}, Text second = {}) const {
    return reinterpret_cast<Record*>(
        append_bytes(Record::kType, {reinterpret_cast<const uint8_t*>(&facts), sizeof facts},
                     sizeof(Record), text, second));
  }
  // If another process has just added a record for the same file or name, these two return that
  // record. `path` is empty for a file that the job has created in this epoch.
  FileRecord* add_file(const FileStatus& status, Text path, uint32_t flags = 0) const;
  // This one never returns an existing record, and find_file() does not find the new one.
  FileRecord* append_file(const FileRecord::Facts& facts, Text path, uint32_t flags) const;
  NameRecord* add_name(Text path, Offset before, Text link_target) const;
  // Adds nothing if the log has the same note.
  const NoteRecord* add_note(NoteKind kind, Text text) const;

  FileRecord* find_file(const FileStatus& status) const;
  NameRecord* find_name(Text path) const;
  // Whether `matches` holds for a setting of this kind. Settings are the notes at the start of the
  // log, which describe the job: its $TMPDIR and its --shared patterns, for example.
  bool has_setting(NoteKind kind, FunctionRef<bool(Text)> matches) const;
  // Whether `matches` holds for one of the directories in which the epoch keeps links on other
  // mounts.
  bool has_link_directory(FunctionRef<bool(Text)> matches) const;

  // How many hard links to the file earlier epochs still hold.
  uint64_t count_earlier_links(uint64_t device, uint64_t inode) const;

  // Puts all records on disk, with their present state. Does nothing unless keeps_old_data(),
  // because no restart would read the log.
  void sync() const;
  // Calls sync() if there are new records. These syncs are limited to 2% of the time, but the limit
  // never delays one by more than a second. `now` is from CLOCK_REALTIME.
  void sync_if_affordable(int64_t now) const;

 private:
  using Matcher = FunctionRef<bool(const RecordHead&)>;

  RecordHead* append_bytes(RecordType type, ByteView facts, size_t text_start, Text text,
                           Text second) const;
  Ticket take_ticket() const;
  bool allocate_up_to(Offset end) const;
  std::atomic<Offset>& bucket(uint64_t hash) const;
  void drop_deleted_files(std::atomic<Offset>& chain) const;
  RecordHead* find(uint64_t hash, Matcher matches) const;
  RecordHead* insert(RecordHead& record, uint64_t hash, Matcher matches) const;

  uint8_t* start_ = nullptr;
  Text directory_;
};

// Opens a file in an epoch's directory. `directory` and `name` must each be followed by a null.
Fd open_in_epoch(Text directory, Text name, int flags);
// Like write_exactly(), but returns -EFBIG instead of raising SIGXFSZ at the file size limit.
long write_within_limit(int fd, ByteView bytes, uint64_t offset);

// Gives disk space to a part of a mapped log, so that a store to it cannot raise SIGBUS.
bool reserve_space(int fd, uint64_t mapping, Range part);

// Maps a log, and replaces the mapping at `place` if that mapping has the log's size. The mapping
// holds a shared flock, which shows a restart that the job is still running. Returns an empty range
// on failure.
Range map_log(const Fd& file, Range place = {});

}  // namespace cr::journal

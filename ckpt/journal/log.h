// An epoch's log while it is mapped and written. Any number of processes add records at once, with
// no lock, so that one which is killed holds nobody up. Nothing here needs an allocator, and the
// caller must have all signals blocked.
#pragma once

#include "ckpt/journal/format.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/function_ref.h"
#include "ckpt/sys/stack_text.h"

namespace cr::journal {

using PathText = StackText<PATH_MAX>;

class Log {
 public:
  Log() = default;
  // `directory` is the epoch's, with a terminating null. It is empty for a log that is only in
  // memory.
  Log(uint64_t address, Text directory) : start_(pointer_to(address)), directory_(directory) {}

  bool valid() const { return start_ != nullptr; }
  Header& header() const { return *reinterpret_cast<Header*>(start_); }
  Text directory() const { return directory_; }
  uint32_t tag() const { return header().facts.tag; }
  bool keeps_old_data() const { return header().facts.keeps_old_data != 0; }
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

  // Each of these returns null if the log is full. A second text follows the first after a null.
  template <class Record>
  Record* append(const typename Record::Facts& facts, Text text = {}, Text second = {}) const {
    return reinterpret_cast<Record*>(
        append_bytes(Record::kType, {reinterpret_cast<const uint8_t*>(&facts), sizeof facts},
                     sizeof(Record), text, second));
  }
  // These return the record that another process has just added for the same file or name, if one
  // has. The path of a new file is empty.
  FileRecord* add_file(const FileStatus& status, Text path, uint32_t flags = 0) const;
  NameRecord* add_name(Text path, Offset before, Text link_target) const;
  // Adds nothing if the log has the same note.
  const NoteRecord* add_note(NoteKind kind, Text text) const;

  FileRecord* find_file(const FileStatus& status) const;
  NameRecord* find_name(Text path) const;
  // Whether `matches` holds for a note of this kind among those that describe the job.
  bool has_setting(NoteKind kind, FunctionRef<bool(Text)> matches) const;
  // The same for the directories in which the epoch keeps links on other mounts.
  bool has_link_directory(FunctionRef<bool(Text)> matches) const;

  // Puts all records on disk, with their present state.
  void sync() const;
  // The same if there are new records, as long as these syncs take under 2% of the time, and at
  // least once a second. `now` is from CLOCK_REALTIME.
  void sync_if_affordable(int64_t now) const;

 private:
  using Matcher = FunctionRef<bool(const RecordHead&)>;

  RecordHead* append_bytes(RecordType type, ByteView facts, size_t text_start, Text text,
                           Text second) const;
  bool allocate_up_to(Offset end) const;
  std::atomic<Offset>& bucket(uint64_t hash) const;
  RecordHead* find(uint64_t hash, Matcher matches) const;
  RecordHead* insert(RecordHead& record, uint64_t hash, Matcher matches) const;

  uint8_t* start_ = nullptr;
  Text directory_;
};

// Opens a file in an epoch's directory. Both texts have a terminating null.
Fd open_in_epoch(Text directory, Text name, int flags);
// Writes all of `bytes`, or returns a negated errno. It raises no SIGXFSZ.
long write_within_limit(int fd, ByteView bytes, uint64_t offset);

// Gives disk space to a part of a mapped log, so that a store to it cannot raise SIGBUS.
bool reserve_space(int fd, uint64_t mapping, Range part);

// Maps a log, over `place` if that has the right size. For as long as the mapping lasts
// it holds a shared lock, which shows a restart that the job still runs. Returns no range on
// failure.
Range map_log(const Fd& file, Range place = {});

}  // namespace cr::journal

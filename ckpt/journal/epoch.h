// Epoch is a checked and indexed copy of an epoch's log, for the code that reads the journal: the
// saver, a restart and `ckpt inspect`.
#pragma once

#include <algorithm>

#include "ckpt/journal/log.h"
#include "ckpt/journal/records.h"

namespace cr::journal {

// The inode numbers of a file before and after a restart has recreated it.
struct InodeChange {
  uint64_t earlier = 0;
  uint64_t later = 0;
};

class Epoch {
 public:
  // The error's code is ENOENT if there is no such epoch.
  static Result<Epoch> read(const String& directory);
  static Epoch copy_of(const Log& log);

  const String& directory() const { return directory_; }
  const Header& header() const { return *reinterpret_cast<const Header*>(bytes_.data()); }
  bool has(uint32_t any_header_flag) const { return (header().flags & any_header_flag) != 0; }
  // The records that no restart has undone yet, in order.
  std::span<const Offset> offsets() const;
  const RecordHead& head(Offset offset) const {
    return *reinterpret_cast<const RecordHead*>(&bytes_[offset]);
  }
  // The record at `offset`, or null if no valid record of that type is there.
  template <class Record>
  const Record* find(Offset offset) const {
    return std::ranges::binary_search(offsets_, offset) ? record_as<Record>(head(offset)) : nullptr;
  }
  // The records of one type that no restart has undone yet.
  template <class Record>
  Vector<const Record*> all() const {
    return records_at<Record>(offsets());
  }
  // A record that is still to be undone may depend on later ones, such as those of its old bytes.
  template <class Record>
  Vector<const Record*> all_including_undone() const {
    return records_at<Record>(offsets_);
  }
  Offset offset_of(const RecordHead& record) const {
    return static_cast<Offset>(address_of(&record) - address_of(bytes_.data()));
  }
  Vector<String> notes(NoteKind kind) const;
  String note(NoteKind kind) const;  // The first note of this kind, or an empty string.

  bool is_damaged() const { return is_damaged_; }
  // Whether the log was written since this host last booted, so that no crash can have lost a part
  // of it.
  bool is_from_this_boot() const;
  // If the journal is a copy, returns the modification time of its log. The job's files then have
  // new inode numbers too.
  std::optional<int64_t> copied_at() const { return copied_at_; }
  // The directory of the next epoch or of the one before, or an empty string. If both epochs are in
  // the same journal, the path is right even after the journal has moved.
  String successor() const;
  String predecessor() const;
  // The path of the hard link that keeps a deleted file, or an empty string if there is none.
  String find_link(const FileRecord& file) const;

  // The next three functions change both this copy and the log on disk, and sync the log.
  Status add_flags(const FileRecord& file, uint32_t flags);
  Status mark_undone_from(Offset offset);
  Status set_header_flags(uint32_t flags);

 private:
  Epoch(String directory, Bytes bytes);
  String locate_epoch(Text recorded) const;
  Status store(const void* field, uint32_t value);
  template <class Record>
  Vector<const Record*> records_at(std::span<const Offset> places) const {
    Vector<const Record*> records;
    for (const Offset offset : places) {
      if (const auto* record = record_as<Record>(head(offset))) records.push_back(record);
    }
    return records;
  }

  String directory_;
  Bytes bytes_;
  Vector<Offset> offsets_;
  Vector<String> link_directories_;
  bool is_damaged_ = false;
  std::optional<int64_t> copied_at_;
};

String boot_id();

}  // namespace cr::journal

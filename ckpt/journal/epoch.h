// A copy of an epoch's log, checked and indexed, for those who read it: the saver, a restart and
// `ckpt inspect`.
#pragma once

#include <algorithm>

#include "ckpt/journal/log.h"
#include "ckpt/journal/records.h"

namespace cr::journal {

class Epoch {
 public:
  // The error's code is ENOENT if there is no such epoch.
  static Result<Epoch> read(const String& directory);
  static Epoch copy_of(const Log& log);

  const String& directory() const { return directory_; }
  const Header& header() const { return *reinterpret_cast<const Header*>(bytes_.data()); }
  // The records that no restart has undone yet, in order.
  std::span<const Offset> offsets() const;
  const RecordHead& head(Offset offset) const {
    return *reinterpret_cast<const RecordHead*>(&bytes_[offset]);
  }
  // Null unless a sound record of that type is there.
  template <class Record>
  const Record* find(Offset offset) const {
    return std::ranges::binary_search(offsets_, offset) ? record_as<Record>(head(offset)) : nullptr;
  }
  template <class Record>
  Vector<const Record*> all() const {
    Vector<const Record*> records;
    for (const Offset offset : offsets()) {
      if (const auto* record = record_as<Record>(head(offset))) records.push_back(record);
    }
    return records;
  }
  Offset offset_of(const RecordHead& record) const {
    return static_cast<Offset>(address_of(&record) - address_of(bytes_.data()));
  }
  Vector<String> notes(NoteKind kind) const;
  String note(NoteKind kind) const;  // The first, or an empty text.

  bool is_damaged() const { return is_damaged_; }
  // Whether this kernel wrote the log, so that none of it can have been lost with a node.
  bool is_from_this_boot() const;
  // If the journal has been copied, the log's date. The job's files then have new inodes too.
  std::optional<int64_t> copied_at() const { return copied_at_; }
  // The directory of the next epoch, or an empty text. It moves with this one.
  String successor() const;
  // The link that keeps a deleted file, or an empty text if it is not there.
  String find_link(const FileRecord& file) const;

  // These change the log on disk, and sync it.
  Status add_flags(const FileRecord& file, uint32_t flags);
  Status mark_undone_from(Offset offset);
  Status set_header_flags(uint32_t flags);

 private:
  Epoch(String directory, Bytes bytes);
  Status store(const void* field, uint32_t value);

  String directory_;
  Bytes bytes_;
  Vector<Offset> offsets_;
  Vector<String> link_directories_;
  bool is_damaged_ = false;
  std::optional<int64_t> copied_at_;
};

String boot_id();

}  // namespace cr::journal

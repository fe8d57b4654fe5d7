#include "ckpt/state/files/undo/recreated_inodes.h"

#include <cstring>

#include "ckpt/journal/inodes_name.h"

namespace cr {

using namespace journal;

Status RecreatedInodes::load(std::span<const Epoch> epochs) {
  // The first epoch is the last to be undone, so it holds the file. A restart that was killed may
  // have been going back to a newer image, and has then left the file in a later epoch.
  const auto path_in = [](const Epoch& epoch) {
    return cat(epoch.directory(), '/', inodes_name_of(epoch));
  };
  path_ = path_in(epochs[0]);
  for (const Epoch& later : epochs.subspan(1)) {
    if (status_of(path_).ok() || !status_of(path_in(later)).ok()) continue;
    CR_TRY(check(sys(SYS_renameat, AT_FDCWD, path_in(later).c_str(), AT_FDCWD, path_.c_str()),
                 "cannot create ", quote(path_)));
    sys(SYS_fsync, open_file(epochs[0].directory(), O_RDONLY).value_or({}).get());
  }
  const Result<String> stored = read_file(path_);
  if (!stored.ok()) return stored.error().code == ENOENT ? Status() : stored.error();
  for (Text rest = *stored; rest.size() >= sizeof(Entry); rest.remove_prefix(sizeof(Entry))) {
    Entry entry;
    std::memcpy(&entry, rest.data(), sizeof entry);
    const auto will_be_undone_again = [&](const Epoch& epoch) {
      const Header& header = epoch.header();
      return header.facts.epoch == entry.epoch &&
             (header.undone_from == 0 || header.undone_from > entry.undone_from);
    };
    if (std::ranges::any_of(epochs, will_be_undone_again)) break;
    entries_.push_back(entry);
  }
  stored_count_ = entries_.size();
  return check(sys_retry(SYS_truncate, path_.c_str(), stored_count_ * sizeof(Entry)),
               "cannot write ", quote(path_));
}

void RecreatedInodes::add(uint64_t recorded, uint64_t present) {
  // Even a file that has its old number again needs an entry, if another file had that in between.
  if (recorded_number(present) != recorded) entries_.push_back({recorded, present});
}

void RecreatedInodes::add_earlier(std::span<const InodeChange> changes) {
  Vector<InodeChange> combined;
  for (const InodeChange& change : changes) {
    const auto latest =
        std::ranges::find(entries_.rbegin(), entries_.rend(), change.later, &Entry::recorded);
    const uint64_t present = latest != entries_.rend() ? latest->present : change.later;
    if (recorded_number(present) == change.later) combined.push_back({change.earlier, present});
  }
  for (const InodeChange& change : combined) add(change.earlier, change.later);
}

Vector<InodeChange> RecreatedInodes::changes() const {
  Vector<InodeChange> changes;
  for (const Entry& entry : entries_) {
    if (recorded_number(entry.present) == entry.recorded)
      changes.push_back({entry.recorded, entry.present});
  }
  return changes;
}

uint64_t RecreatedInodes::recorded_number(uint64_t present) const {
  const auto latest =
      std::ranges::find(entries_.rbegin(), entries_.rend(), present, &Entry::present);
  return latest != entries_.rend() ? latest->recorded : present;
}

Status RecreatedInodes::store(const Epoch& epoch, Offset undone_from) {
  const std::span added = std::span(entries_).subspan(stored_count_);
  if (added.empty()) return {};
  for (Entry& entry : added) {
    entry.epoch = epoch.header().facts.epoch;
    entry.undone_from = undone_from;
  }
  CR_ASSIGN(const Fd file, open_file(path_, O_WRONLY | O_CREAT | O_NOFOLLOW, 0600));
  sys(SYS_fchmod, file.get(), 0600);  // The umask may have removed the owner's bits.
  CR_TRY(write_at(file.get(), {reinterpret_cast<const uint8_t*>(added.data()), added.size_bytes()},
                  stored_count_ * sizeof(Entry), path_));
  CR_TRY(check(sys_retry(SYS_fsync, file.get()), "cannot sync ", quote(path_)));
  if (stored_count_ == 0)
    sys(SYS_fsync, open_file(String(directory_name(path_)), O_RDONLY).value_or({}).get());
  stored_count_ = entries_.size();
  return {};
}

}  // namespace cr

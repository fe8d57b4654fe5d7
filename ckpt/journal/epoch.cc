#include "ckpt/journal/epoch.h"

#include <cstring>

#include "ckpt/journal/old_data.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/forced.h"

namespace cr::journal {
namespace {

constexpr uint64_t kMaxLogSize = 256 * kMiB;

}  // namespace

String boot_id() { return String(trim(read_file("/proc/sys/kernel/random/boot_id").value_or({}))); }

Epoch::Epoch(String directory, Bytes bytes)
    : directory_(std::move(directory)), bytes_(std::move(bytes)) {
  is_damaged_ =
      for_each_record(bytes_, [&](const RecordHead&, Offset at) { offsets_.push_back(at); });
  link_directories_ = notes(NoteKind::kLinkDirectory);
}

Result<Epoch> Epoch::read(const String& directory) {
  const String path = cat(directory, '/', kLogName);
  CR_ASSIGN(const Fd file, open_file(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW));
  CR_ASSIGN(const FileStatus status, status_of(file.get()));
  Bytes bytes(std::clamp<uint64_t>(status.st_size, sizeof(Header), kMaxLogSize));
  CR_TRY(read_at(file.get(), bytes, 0, path));
  const Header& header = *reinterpret_cast<const Header*>(bytes.data());
  if (Text(header.facts.magic, kMagic.size()) == kMagic && header.facts.version > kVersion) {
    return failure("the journal ", quote(path), " has a newer format (version ",
                   header.facts.version, ") than this ckpt reads; use the ckpt that wrote it");
  }
  if (header.checksum != checksum_of(header.facts) || header.successor[PATH_MAX - 1] != '\0') {
    return failure("the journal ", quote(path), " is damaged");
  }
  const bool is_truncated = header.end > kFirstRecord && header.end > bytes.size();
  const bool is_copy = header.facts.inode != status.st_ino;
  Epoch epoch(directory, std::move(bytes));
  epoch.is_damaged_ |= is_truncated;
  if (is_copy) epoch.copied_at_ = to_nanoseconds(status.st_mtim);
  return epoch;
}

Epoch Epoch::copy_of(const Log& log) {
  return {String(log.directory()), Bytes(log.bytes().begin(), log.bytes().end())};
}

std::span<const Offset> Epoch::offsets() const {
  const Offset end = header().undone_from != 0 ? header().undone_from : UINT32_MAX;
  return {offsets_.begin(), std::ranges::lower_bound(offsets_, end)};
}

Vector<String> Epoch::notes(NoteKind kind) const {
  Vector<String> texts;
  for (const Offset offset : offsets_) {
    const auto* note = record_as<NoteRecord>(head(offset));
    if (note != nullptr && note->facts.kind == kind) texts.emplace_back(note->head.text());
  }
  return texts;
}

String Epoch::note(NoteKind kind) const {
  const Vector<String> texts = notes(kind);
  return texts.empty() ? String() : texts[0];
}

bool Epoch::is_from_this_boot() const {
  const Text then(header().facts.boot_id, sizeof header().facts.boot_id);
  return !forced("another-boot") && then.substr(0, then.find('\0')) == boot_id();
}

String Epoch::locate_epoch(Text recorded) const {
  const bool is_sibling = !recorded.empty() && directory_name(recorded) ==
                                                   directory_name(note(NoteKind::kEpochDirectory));
  return is_sibling ? cat(directory_name(directory_), '/', base_name(recorded)) : String(recorded);
}

String Epoch::successor() const {
  return has(kHasSuccessor | kEndsInEviction) ? locate_epoch(header().successor) : String();
}

String Epoch::predecessor() const { return locate_epoch(note(NoteKind::kPredecessor)); }

String Epoch::find_link(const FileRecord& file) const {
  const StackText<16> name = link_name(offset_of(file.head));
  String path = cat(directory_, '/', name.text());
  for (const String& other : link_directories_) {
    if (!status_of(path, AT_SYMLINK_NOFOLLOW).ok()) path = cat(other, '/', name.text());
  }
  return status_of(path, AT_SYMLINK_NOFOLLOW).ok() ? path : String();
}

Status Epoch::store(const void* field, uint32_t value) {
  const uint64_t offset = address_of(field) - address_of(bytes_.data());
  std::memcpy(&bytes_[offset], &value, sizeof value);
  const String path = cat(directory_, '/', kLogName);
  CR_ASSIGN(const Fd file, open_file(path, O_WRONLY | O_NOFOLLOW));
  CR_TRY(write_at(file.get(), {&bytes_[offset], sizeof value}, offset, path));
  return check(sys_retry(SYS_fdatasync, file.get()), "cannot sync ", quote(path));
}

Status Epoch::add_flags(const FileRecord& file, uint32_t flags) {
  return store(&file.flags, file.flags | flags);
}

Status Epoch::mark_undone_from(Offset offset) { return store(&header().undone_from, offset); }

Status Epoch::set_header_flags(uint32_t flags) { return store(&header().flags, flags); }

}  // namespace cr::journal

#include "ckpt/journal/log.h"

#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "ckpt/protocol/agent_link.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/futex.h"

namespace cr::journal {
namespace {

template <class T>
void raise_to(std::atomic<T>& value, T wanted) {
  for (T seen = value; seen < wanted && !value.compare_exchange_weak(seen, wanted);) {
  }
}

template <class Record>
const Record& as(const RecordHead& head) {
  return reinterpret_cast<const Record&>(head);
}

uint64_t hash_of_file(const FileStatus& status) { return status.st_ino ^ status.st_ino >> 14; }

bool is_file(const RecordHead& head, const FileStatus& status) {
  if (head.type != RecordType::kFile) return false;
  const auto& file = as<FileRecord>(head);
  return file.facts.inode == status.st_ino && file.facts.device == status.st_dev &&
         !file.has(kGone);
}

bool is_name(const RecordHead& head, Text path, uint32_t generation) {
  return head.type == RecordType::kName && as<NameRecord>(head).facts.generation == generation &&
         as<NameRecord>(head).state == NameState::kReusable && as<NameRecord>(head).path() == path;
}

bool is_note(const RecordHead& head, NoteKind kind) {
  return head.type == RecordType::kNote && as<NoteRecord>(head).facts.kind == kind;
}

// kLinkDirectory notes are looked up by their kind alone, so they all share one bucket.
// kEarlierLink notes are looked up by their inode number.
uint64_t hash_of_note(NoteKind kind, Text text) {
  if (kind == NoteKind::kEarlierLink) return parse_unsigned(take_word(text)).value_or(0);
  return kind == NoteKind::kLinkDirectory ? 0 : hash_bytes(bytes_of(text), 0);
}

}  // namespace

Fd open_in_epoch(Text directory, Text name, int flags) {
  const Fd parent(sys(SYS_openat, AT_FDCWD, directory.data(), O_PATH | O_CLOEXEC));
  return Fd(sys_retry(SYS_openat, parent.get(), name.data(), flags | O_CLOEXEC | O_NOFOLLOW, 0600));
}

long write_within_limit(int fd, ByteView bytes, uint64_t offset) {
  if (offset + bytes.size() > soft_limit(RLIMIT_FSIZE)) return -EFBIG;
  return write_exactly(fd, bytes, offset);
}

bool reserve_space(int fd, uint64_t mapping, Range part) {
  if (part.end > soft_limit(RLIMIT_FSIZE)) return false;
  const long reserved = forced("no-fallocate")
                            ? -EOPNOTSUPP
                            : sys_retry(SYS_fallocate, fd, 0, part.start, part.size());
  if (reserved != -EOPNOTSUPP) return reserved == 0;
  // Without fallocate(), extend the file by writing the last byte, and then touch each page. No
  // record uses that byte, so another process may be filling the same range meanwhile.
  const uint8_t zero = 0;
  if (write_within_limit(fd, {&zero, 1}, part.end - 1) < 0) return false;
  for (uint64_t page = mapping + part.start; page < mapping + part.end; page += kPageSize) {
    if (!can_store_to(page)) return false;
  }
  return true;
}

Range map_log(const Fd& file, Range place) {
  Header::Facts facts;
  if (sys_retry(SYS_pread64, file.get(), &facts, sizeof facts, 0) != sizeof facts ||
      Text(facts.magic, sizeof facts.magic) != kMagic || facts.version != kVersion)
    return {};
  // A file system without locks still gets a journal.
  sys(SYS_flock, file.get(), LOCK_SH | LOCK_NB);
  const bool fits = place.size() == facts.capacity;
  // Map one page, unlock it, and then grow the mapping. After mlockall(MCL_FUTURE), a mapping of
  // the full size would count against the job's limit on locked memory.
  const long page = sys(SYS_mmap, 0, kPageSize, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (page < 0) return {};
  sys(SYS_munlock, page, kPageSize);
  const long start = sys(SYS_mremap, page, kPageSize, facts.capacity,
                         MREMAP_MAYMOVE | (fits ? MREMAP_FIXED : 0), place.start);
  if (start < 0) {
    sys(SYS_munmap, page, kPageSize);
    return {};
  }
  // Reading ahead would fill the page cache with zeros that every sync then writes.
  sys(SYS_madvise, start, facts.capacity, MADV_RANDOM);
  return {static_cast<uint64_t>(start), static_cast<uint64_t>(start) + facts.capacity};
}

bool Log::allocate_up_to(Offset end) const {
  const Offset allocated = header().allocated;
  if (end <= allocated) return true;
  const Offset wanted = round_up(end, kGrowthStep);
  const Fd file = open_in_epoch(directory_, kLogName, O_RDWR);
  if (!file.valid() || !reserve_space(file.get(), address_of(start_), {allocated, wanted}))
    return false;
  raise_to(header().allocated, wanted);
  return true;
}

Ticket Log::take_ticket() const {
  Ticket ticket = 0;
  const long size = ask_agent(header().facts.supervisor, kAskTicket, {},
                              {reinterpret_cast<uint8_t*>(&ticket), sizeof ticket});
  if (size == sizeof ticket) return ticket;
  // The job has lost a node and is about to be killed, and a change without a ticket could not be
  // undone. But a process that has outlived a finished job, whose journal is gone, runs on.
  if (!open_in_epoch(directory_, kLogName, O_RDONLY).valid()) return 0;
  constexpr Text kReason = "ckpt: a process ends, since it cannot reach its node's agent\n";
  sys(SYS_write, STDERR_FILENO, kReason.data(), kReason.size());
  sys(SYS_kill, own_pid(), SIGKILL);
  return 0;
}

RecordHead* Log::append_bytes(RecordType type, ByteView facts, size_t text_start, Text text,
                              Text second) const {
  const Ticket ticket =
      spans_nodes() && keeps_old_data() && type != RecordType::kNote ? take_ticket() : 0;
  if (ticket != 0) text_start += sizeof ticket;
  const size_t text_size = text.size() + (second.empty() ? 0 : second.size() + 1);
  const Offset size = round_up(text_start + text_size + 1, kAlignment);
  Offset offset = 0;
  Offset end = header().end;
  do {
    // A record that would reach the last byte of a growth step starts in the next step instead; see
    // reserve_space().
    offset = std::max<Offset>(end, round_down(end + size, kGrowthStep));
    if (offset + size >= header().facts.capacity || !allocate_up_to(offset + size)) {
      if ((header().flags.fetch_or(kOverflowed) & kOverflowed) == 0) sync();
      return nullptr;
    }
  } while (!header().end.compare_exchange_weak(end, offset + size));

  // Write the size first, so that a reader can step over this record if the process is killed
  // before finishing it.
  auto& head = at<RecordHead>(offset);
  head.type = type;
  head.facts_size = facts.size();
  head.text_start = text_start;
  head.text_size = text_size;
  std::atomic_signal_fence(std::memory_order_release);
  std::memcpy(start_ + offset + sizeof head, facts.data(), facts.size());
  char* const letters = &at<char>(offset + text_start);
  if (ticket != 0) std::memcpy(letters - sizeof ticket, &ticket, sizeof ticket);
  text.copy(letters, text.size());
  second.copy(letters + text.size() + 1, second.size());
  head.checksum.store(checksum_of(head, offset), std::memory_order_release);
  return &head;
}

std::atomic<Offset>& Log::bucket(uint64_t hash) const {
  return at<std::atomic<Offset>>(kIndexStart + hash % kBucketCount * sizeof(Offset));
}

// A file system gives a deleted file's inode number to the next new file. A job that creates and
// deletes files in a loop would thus grow one chain without end, so deleted files leave the index.
void Log::drop_deleted_files(std::atomic<Offset>& chain) const {
  for (Offset first = chain; first != 0; first = chain) {
    const auto& head = at<RecordHead>(first);
    if (head.type != RecordType::kFile || !as<FileRecord>(head).has(kGone)) return;
    chain.compare_exchange_strong(first, head.next_in_bucket);
  }
}

RecordHead* Log::find(uint64_t hash, Matcher matches) const {
  for (Offset next = bucket(hash); next != 0; next = at<RecordHead>(next).next_in_bucket) {
    if (matches(at<RecordHead>(next))) return &at<RecordHead>(next);
  }
  return nullptr;
}

RecordHead* Log::insert(RecordHead& record, uint64_t hash, Matcher matches) const {
  drop_deleted_files(bucket(hash));
  for (Offset first = bucket(hash);;) {
    if (RecordHead* existing = find(hash, matches)) {
      record.checksum = 0;  // Readers skip a record without a checksum.
      return existing;
    }
    record.next_in_bucket = first;
    if (bucket(hash).compare_exchange_strong(first, offset_of(record))) return &record;
  }
}

FileRecord* Log::append_file(const FileRecord::Facts& facts, Text path, uint32_t flags) const {
  auto* file = reinterpret_cast<FileRecord*>(append_bytes(
      RecordType::kFile, {reinterpret_cast<const uint8_t*>(&facts), sizeof facts},
      path.empty() ? offsetof(FileRecord, kept_blocks) : sizeof(FileRecord), path, {}));
  if (file == nullptr) return nullptr;
  file->activity.initialize(tag(), 0);
  file->largest_size.initialize(tag(), std::min(facts.size, TaggedWord::kLargest));
  file->flags = flags;
  return file;
}

FileRecord* Log::add_file(const FileStatus& status, Text path, uint32_t flags) const {
  const FileRecord::Facts facts{.device = status.st_dev,
                                .inode = status.st_ino,
                                .size = path.empty() ? 0 : static_cast<uint64_t>(status.st_size),
                                .modified = to_nanoseconds(status.st_mtim),
                                .mode = status.st_mode,
                                .group = status.st_gid};
  FileRecord* file = append_file(facts, path, flags);
  if (file == nullptr) return nullptr;
  return reinterpret_cast<FileRecord*>(insert(
      file->head, hash_of_file(status), [&](const RecordHead& h) { return is_file(h, status); }));
}

NameRecord* Log::add_name(Text path, Offset before, Text link_target) const {
  const uint32_t generation = header().generation;
  NameRecord* name = append<NameRecord>({generation, before}, path, link_target);
  if (name == nullptr) return nullptr;
  return reinterpret_cast<NameRecord*>(
      insert(name->head, hash_bytes(bytes_of(path), generation),
             [&](const RecordHead& head) { return is_name(head, path, generation); }));
}

const NoteRecord* Log::add_note(NoteKind kind, Text text) const {
  const auto is_same = [&](const RecordHead& h) { return is_note(h, kind) && h.text() == text; };
  const RecordHead* found = find(hash_of_note(kind, text), is_same);
  if (found == nullptr) {
    NoteRecord* note = append<NoteRecord>({kind}, text);
    found = note != nullptr ? insert(note->head, hash_of_note(kind, text), is_same) : nullptr;
  }
  return reinterpret_cast<const NoteRecord*>(found);
}

FileRecord* Log::find_file(const FileStatus& status) const {
  return reinterpret_cast<FileRecord*>(
      find(hash_of_file(status), [&](const RecordHead& head) { return is_file(head, status); }));
}

NameRecord* Log::find_name(Text path) const {
  const uint32_t generation = header().generation;
  return reinterpret_cast<NameRecord*>(
      find(hash_bytes(bytes_of(path), generation),
           [&](const RecordHead& head) { return is_name(head, path, generation); }));
}

bool Log::has_setting(NoteKind kind, FunctionRef<bool(Text)> matches) const {
  for (Offset next = kFirstRecord; next < header().settings_end;) {
    const auto& head = at<RecordHead>(next);
    if (is_note(head, kind) && matches(head.text())) return true;
    next += head.size();
  }
  return false;
}

bool Log::has_link_directory(FunctionRef<bool(Text)> matches) const {
  constexpr NoteKind kKind = NoteKind::kLinkDirectory;
  return find(hash_of_note(kKind, {}), [&](const RecordHead& head) {
           return is_note(head, kKind) && matches(head.text());
         }) != nullptr;
}

uint64_t Log::count_earlier_links(uint64_t device, uint64_t inode) const {
  uint64_t count = 0;
  find(inode, [&](const RecordHead& head) {
    Text path = head.text();
    FileStatus link{};
    if (is_note(head, NoteKind::kEarlierLink) && parse_unsigned(take_word(path)) == inode &&
        sys(SYS_newfstatat, AT_FDCWD, path.data(), &link, AT_SYMLINK_NOFOLLOW) == 0 &&
        link.st_dev == device && link.st_ino == inode)
      count++;
    return false;
  });
  return count;
}

void Log::sync() const {
  if (!keeps_old_data()) return;
  // One call for the whole log is one flush of the disk's cache, however many pages have changed.
  const Offset synced = end();
  if (sys(SYS_msync, start_, synced, MS_SYNC) == 0) raise_to(header().synced_end, synced);
}

void Log::sync_if_affordable(int64_t now) const {
  constexpr int64_t kTimePerSyncTime = 50;
  const int64_t due = header().next_sync;
  if (!keeps_old_data() || header().synced_end >= end() || now < due) return;
  const int64_t start = monotonic_now();
  sync();
  // Up to one second without syncs is credited, which allows a short burst of them.
  const int64_t paid = std::max(due, now - kSecond) + kTimePerSyncTime * (monotonic_now() - start);
  header().next_sync = std::min(paid, now + kSecond);
}

}  // namespace cr::journal

#include "ckpt/journal/old_data.h"

#include <sys/mman.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <cstring>

#include "ckpt/image/format/block_pages.h"
#include "ckpt/journal/records.h"
#include "ckpt/sys/forced.h"

namespace cr::journal {
namespace {

Range blocks_within(const FileRecord& file, Range bytes) {
  const uint64_t end = std::min(bytes.end, file.facts.size);
  if (bytes.start >= end) return {};
  return {bytes.start / file.block_size(), (end - 1) / file.block_size() + 1};
}

uint64_t free_space(const char* path) {
  struct statfs disk {};
  if (sys(SYS_statfs, path, &disk) < 0 || disk.f_blocks == 0) return UINT64_MAX / 8;
  return disk.f_bavail * disk.f_bsize;
}

// A checkpoint empties the journal, so ask for a checkpoint when the journal holds a quarter of the
// space that would be free without the journal.
void count_held_bytes(const Log& log, uint64_t bytes, uint64_t free) {
  const uint64_t held = log.header().bytes_held += bytes;
  if (held > (free + held) / 4) log.header().flags |= kWantsCheckpoint;
}

void mark_data_lost(const Log& log, FileRecord& file) {
  file.flags |= kDataLost;
  log.header().flags |= kWantsCheckpoint;
}

// In a job that spans nodes, another node may have cut the file short. That node has kept the
// missing bytes first, so zeros may stand for them here.
bool copy_chunks(int source, int data, BlocksRecord::Facts& facts, bool spans_nodes) {
  uint8_t* const buffer = pointer_to(
      sys(SYS_mmap, 0, kChunkSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (syscall_word(buffer) < 0) return false;
  const AtScopeExit unmap([&] { sys(SYS_munmap, buffer, kChunkSize); });
  for (uint64_t at = facts.range.start; at < facts.range.end; at += kChunkSize) {
    const long next_data = sys(SYS_lseek, source, at, SEEK_DATA);
    if (next_data == -ENXIO) break;
    if (next_data > 0) at = round_down(next_data, kChunkSize);
    if (at >= facts.range.end) break;
    const long size = static_cast<long>(std::min(kChunkSize, facts.range.end - at));
    const long got = sys_retry(SYS_pread64, source, buffer, size, at);
    if (got < (spans_nodes ? 0 : size)) return false;
    std::memset(buffer + got, 0, size - got);
    const ByteView chunk(buffer, size);
    const uint64_t checksum = checksum_of_chunk(chunk, at);
    if (checksum == 0) continue;
    facts.checksum += checksum;
    if (write_within_limit(data, chunk, facts.position + at - facts.range.start) < 0) return false;
  }
  return true;
}

bool keep_blocks(const Log& log, FileRecord& file, Range blocks, int source, int data) {
  BlocksRecord::Facts facts{.file = log.offset_of(file),
                            .range = {blocks.start * file.block_size(),
                                      std::min(blocks.end * file.block_size(), file.facts.size)}};
  FileStatus status{};
  sys(SYS_fstat, source, &status);
  const uint64_t needed = std::min<uint64_t>(facts.range.size(), status.st_blocks * 512);
  const uint64_t free = free_space(log.directory().data());
  if (2 * needed + log.header().bytes_held > free) return false;
  facts.position = log.header().data_size.fetch_add(round_up(facts.range.size(), kPageSize));
  count_held_bytes(log, needed, free - needed);
  if (!copy_chunks(source, data, facts, log.spans_nodes()) || sys_retry(SYS_fdatasync, data) < 0 ||
      log.append<BlocksRecord>(facts) == nullptr)
    return false;
  for (uint64_t block = blocks.start; block < blocks.end; block++) {
    file.kept_blocks[block / 64] |= uint64_t{1} << block % 64;
  }
  return true;
}

// The job may have made one of its files unreadable, so this adds read permission for a moment if
// needed.
Fd open_for_reading(const char* path) {
  Fd file(sys_retry(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC));
  FileStatus status{};
  if (file.valid() || sys(SYS_newfstatat, AT_FDCWD, path, &status, 0) < 0 ||
      sys(SYS_fchmodat, AT_FDCWD, path, (status.st_mode & ALLPERMS) | S_IRUSR) < 0)
    return file;
  file = Fd(sys_retry(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC));
  sys(SYS_fchmodat, AT_FDCWD, path, status.st_mode & ALLPERMS);
  return file;
}

PathText link_path(Text directory, Offset file) {
  PathText path;
  path.add(directory).add("/").add(link_name(file).text());
  return path;
}

// Syncs the directory too, because the record that is written next relies on the link.
bool link_into(Text directory, Offset file, const char* path) {
  const long linked =
      sys(SYS_linkat, AT_FDCWD, path, AT_FDCWD, link_path(directory, file).c_str(), 0);
  if (linked < 0 && linked != -EEXIST) return false;
  sys(SYS_fsync, Fd(sys(SYS_openat, AT_FDCWD, directory.data(), O_RDONLY | O_CLOEXEC)).get());
  return true;
}

// Makes a link directory in the highest writable directory on the file's mount. The job is least
// likely to list that directory, and cannot remove it.
bool link_into_new_directory(const Log& log, const FileRecord& file, Text path) {
  PathText directory;
  for (size_t end = 0; end != Text::npos; end = path.find('/', end + 1)) {
    FileStatus status{};
    if (sys(SYS_newfstatat, AT_FDCWD, directory.shorten(0).add(path.substr(0, end + 1)).c_str(),
            &status, 0) < 0 ||
        status.st_dev != file.facts.device || sys(SYS_access, directory.c_str(), W_OK) < 0)
      continue;
    directory.shorten(end).add(kLinkDirectoryPrefix).add_number(log.header().facts.epoch, 16);
    if (log.add_note(NoteKind::kLinkDirectory, directory.text()) == nullptr) return false;
    sys(SYS_mkdirat, AT_FDCWD, directory.c_str(), S_IRWXU);
    const bool is_ours =
        sys(SYS_newfstatat, AT_FDCWD, directory.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISDIR(status.st_mode) && status.st_uid == sys(SYS_geteuid);
    if (is_ours && link_into(directory.text(), log.offset_of(file), path.data())) return true;
    sys(SYS_unlinkat, AT_FDCWD, directory.c_str(), AT_REMOVEDIR);
  }
  return false;
}

bool remove_link(const Log& log, Offset file) {
  const auto remove_from = [&](Text directory) {
    return sys(SYS_unlinkat, AT_FDCWD, link_path(directory, file).c_str(), 0) == 0;
  };
  return remove_from(log.directory()) || log.has_link_directory(remove_from);
}

bool release_epoch(const Log& log, uint64_t device) {
  bool has_freed = false;
  for_each_record(log.bytes(), [&](const RecordHead& head, Offset offset) {
    const auto* file = record_as<FileRecord>(head);
    if (file != nullptr && file->has(kLinked) && file->facts.device == device)
      has_freed |= remove_link(log, offset);
  });
  const Fd data = open_in_epoch(log.directory(), kDataName, O_WRONLY);
  FileStatus status{};
  if (sys(SYS_fstat, data.get(), &status) == 0 && status.st_dev == device && status.st_size > 0)
    has_freed |= sys_retry(SYS_ftruncate, data.get(), 0) == 0;
  if (has_freed) log.header().flags |= kReleased;
  return has_freed;
}

}  // namespace

uint64_t checksum_of_chunk(ByteView chunk, uint64_t offset) {
  return storage::is_zero(chunk) ? 0 : hash_bytes(chunk, offset) | 1;
}

bool lacks_old_bytes(const FileRecord& file, Range changed) {
  if (file.is_new() || file.has(kInImage | kDataLost | kIgnored)) return false;
  for (Range blocks = blocks_within(file, changed); !blocks.empty(); blocks.start++) {
    if (!file.has_kept(blocks.start)) return true;
  }
  return false;
}

void keep_old_bytes(const Log& log, FileRecord& file, Range changed, const char* path) {
  if (!lacks_old_bytes(file, changed)) return;
  if ((log.header().flags & kReleased) != 0) return mark_data_lost(log, file);
  const Fd source = open_for_reading(path);
  const Fd data = open_in_epoch(log.directory(), kDataName, O_WRONLY);
  if (!source.valid() || !data.valid()) return mark_data_lost(log, file);
  for (Range rest = blocks_within(file, changed); !rest.empty();) {
    Range run{rest.start, rest.start};
    while (run.end < rest.end && !file.has_kept(run.end)) run.end++;
    if (!run.empty() && !keep_blocks(log, file, run, source.get(), data.get()))
      return mark_data_lost(log, file);
    rest.start = run.end + 1;
  }
}

StackText<16> link_name(Offset file) { return StackText<16>().add_number(file); }

void keep_whole_file(const Log& log, FileRecord& file, const char* path) {
  const Offset offset = log.offset_of(file);
  const auto link_there = [&](Text directory) { return link_into(directory, offset, path); };
  if (!forced("no-links") && (link_there(log.directory()) || log.has_link_directory(link_there) ||
                              link_into_new_directory(log, file, path))) {
    file.flags |= kLinked;
    FileStatus status{};
    sys(SYS_newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW);
    if (status.st_nlink > 2) log.header().flags |= kLinksNamedFile;
    if (S_ISREG(status.st_mode)) count_held_bytes(log, status.st_blocks * 512, free_space(path));
    return;
  }
  if (S_ISREG(file.facts.mode)) keep_old_bytes(log, file, {0, file.facts.size}, path);
  file.flags |= kToBeRecreated;
}

void drop_link(const Log& log, FileRecord& file) {
  if ((file.flags.fetch_and(~(kLinked | kToBeRecreated)) & kLinked) != 0)
    remove_link(log, log.offset_of(file));
}

bool release_old_data(const Log& log, uint64_t device) {
  bool has_freed = release_epoch(log, device);
  PathText earlier;
  const auto take_name = [&](Text directory) { return !earlier.shorten(0).add(directory).full(); };
  for (bool has_earlier = log.has_setting(NoteKind::kPredecessor, take_name); has_earlier;) {
    const Range memory = map_log(open_in_epoch(earlier.text(), kLogName, O_RDWR));
    if (memory.empty()) break;
    const Log other(memory.start, earlier.text());
    has_freed |= release_epoch(other, device);
    // In a copy of a journal, the name of the predecessor leads to the original.
    const auto is_here = [&](Text directory) { return directory == earlier.text(); };
    has_earlier = other.has_setting(NoteKind::kEpochDirectory, is_here) &&
                  other.has_setting(NoteKind::kPredecessor, take_name);
    sys(SYS_munmap, memory.start, memory.size());
  }
  if (has_freed) log.header().flags |= kWantsCheckpoint;
  return has_freed;
}

}  // namespace cr::journal

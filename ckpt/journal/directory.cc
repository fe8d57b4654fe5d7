#include "ckpt/journal/directory.h"

#include <sys/file.h>
#include <sys/resource.h>

#include <new>

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/journal/inodes_name.h"
#include "ckpt/journal/old_data.h"
#include "ckpt/sys/channel.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/forced.h"

namespace cr::journal {
namespace {

constexpr uint64_t kDefaultCapacity = 64 * kMiB;
constexpr Text kNewLogName = "log.new";

void fill_header(Header& header, const NewEpoch& epoch, uint64_t inode) {
  header.facts = epoch.facts;
  kMagic.copy(header.facts.magic, sizeof header.facts.magic);
  header.facts.version = kVersion;
  header.facts.epoch = parse_unsigned(base_name(epoch.directory), 16).value_or(0);
  header.facts.inode = inode;
  header.facts.started = read_clock(CLOCK_REALTIME);
  boot_id().copy(header.facts.boot_id, sizeof header.facts.boot_id - 1);
  header.checksum = checksum_of(header.facts);
  header.end = header.settings_end = kFirstRecord;
  if (epoch.spans_nodes) header.flags = kSpansNodes;
}

Status add_first_records(const Log& log, const NewEpoch& epoch) {
  log.add_note(NoteKind::kEpochDirectory, epoch.directory);
  for (const Note& note : epoch.settings) log.add_note(note.kind, note.text);
  log.header().settings_end = log.header().end;
  for (const Note& note : epoch.notes) {
    log.add_note(note.kind, note.text);
    if (note.kind == NoteKind::kEarlierLink) log.header().flags |= kLinksNamedFile;
  }
  for (const KnownFile& known : epoch.files) {
    FileRecord* file = log.add_file(known.status, known.path, known.flags);
    if (file != nullptr && file->has(kWritableWithoutCalls) && log.keeps_old_data())
      keep_old_bytes(log, *file, {0, file->facts.size}, known.path.c_str());
  }
  // Another checkpoint would copy the same files again, so their size is no reason to ask for an
  // early checkpoint.
  log.header().bytes_held = 0;
  log.header().flags &= ~kWantsCheckpoint;
  return check((log.header().flags & kOverflowed) != 0 ? -ENOSPC : 0, "cannot fill the journal ",
               quote(epoch.directory));
}

Status make_directory(const String& path) {
  const long made = sys(SYS_mkdirat, AT_FDCWD, path.c_str(), S_IRWXU);
  // The umask may have removed the owner's bits.
  if (made == 0) sys(SYS_fchmodat, AT_FDCWD, path.c_str(), S_IRWXU);
  return check(made == -EEXIST ? 0 : made, "cannot create the directory ", quote(path));
}

Result<Fd> create_file(const String& directory, Text name) {
  CR_ASSIGN(Fd file,
            open_file(cat(directory, '/', name), O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW, 0600));
  sys(SYS_fchmod, file.get(), 0600);
  return file;
}

// Writes the header, and returns the open log.
Result<Fd> begin_log(const NewEpoch& epoch) {
  CR_TRY(make_directory(String(directory_name(epoch.directory))));
  CR_TRY(make_directory(epoch.directory));
  CR_ASSIGN(Fd file, create_file(epoch.directory, kNewLogName));
  CR_ASSIGN(const FileStatus status, status_of(file.get()));
  Bytes bytes(sizeof(Header));
  fill_header(*new (bytes.data()) Header, epoch, status.st_ino);
  CR_TRY(check(write_within_limit(file.get(), bytes, 0), "cannot write the journal ",
               quote(epoch.directory)));
  return file;
}

void empty_directory(const String& directory, std::initializer_list<Text> except = {}) {
  for (const String& name : list_directory(directory).value_or({})) {
    if (std::ranges::count(except, name) == 0)
      sys(SYS_unlinkat, AT_FDCWD, cat(directory, '/', name).c_str(), 0);
  }
}

void remove_directory(Text path) {
  sys(SYS_unlinkat, AT_FDCWD, String(path).c_str(), AT_REMOVEDIR);
}

// Leaves the log, and the inode numbers that belong to it.
void remove_old_data(const String& directory) {
  const Result<Epoch> epoch = Epoch::read(directory);
  if (epoch.ok() && !epoch->copied_at()) {
    for (const String& links : epoch->notes(NoteKind::kLinkDirectory)) {
      if (!links.ends_with(base_name(directory))) continue;
      empty_directory(links);
      remove_directory(links);
    }
  }
  empty_directory(directory, {kLogName, epoch.ok() ? inodes_name_of(*epoch) : String()});
}

Result<Pages> create_in_memory(const NewEpoch& epoch) {
  CR_ASSIGN(Pages memory, Pages::map(epoch.facts.capacity, MAP_SHARED | MAP_NORESERVE));
  const Log log(memory.range().start, "");
  fill_header(log.header(), epoch, 0);
  log.header().allocated = epoch.facts.capacity;
  CR_TRY(add_first_records(log, epoch));
  return memory;
}

}  // namespace

String directory_of(const String& image) { return sidecar_path(follow_symlinks(image), "journal"); }

String new_epoch_directory(const String& image) {
  return cat(directory_of(image), '/', Hex{random_nonce()});
}

uint32_t choose_capacity() {
  const uint64_t allowed = std::min({kDefaultCapacity, soft_limit(RLIMIT_AS) / 64,
                                     soft_limit(RLIMIT_DATA) / 64, soft_limit(RLIMIT_FSIZE)});
  return forced("small-journal")
             ? 2 * kGrowthStep
             : std::max<uint64_t>(round_down(allowed, kGrowthStep), kGrowthStep);
}

Result<Pages> create_epoch(const NewEpoch& epoch) {
  if (epoch.directory.empty()) return create_in_memory(epoch);
  remove_old_data(epoch.directory);
  CR_ASSIGN(const Fd file, begin_log(epoch));
  CR_TRY(create_file(epoch.directory, kDataName));
  // The image may lie in a repository, where `git add` or `git clean` would take the journal.
  CR_ASSIGN(const Fd git_rules, create_file(epoch.directory, ".gitignore"));
  write_within_limit(git_rules.get(), bytes_of(Text("*\n")), 0);
  Pages memory(forced("no-shared-mappings") ? Range() : map_log(file));
  if (memory.size() == 0) {
    return failure("cannot map the journal ", quote(epoch.directory),
                   ": its file system has no shared mappings, or the job is out of memory");
  }
  const Log log(memory.range().start, epoch.directory);
  // Reserve space for all initial records now. The log cannot grow until it has its final name.
  uint64_t size = kFirstRecord + 16 * kKiB;
  for (const auto* notes : {&epoch.settings, &epoch.notes}) {
    for (const Note& note : *notes) size += 2 * (note.text.size() + sizeof(NoteRecord));
  }
  for (const KnownFile& known : epoch.files) size += known.path.size() + 2 * sizeof(FileRecord);
  size = std::min<uint64_t>(round_up(size, kGrowthStep), epoch.facts.capacity);
  CR_TRY(check(reserve_space(file.get(), memory.range().start, {0, size}) ? 0 : -ENOSPC,
               "cannot write the journal ", quote(epoch.directory)));
  if (epoch.min_size > size && epoch.min_size <= soft_limit(RLIMIT_FSIZE))
    sys(SYS_ftruncate, file.get(), epoch.min_size);
  log.header().allocated = size;
  CR_TRY(add_first_records(log, epoch));
  log.sync();

  const String name = cat(epoch.directory, '/', kLogName);
  CR_TRY(check(sys(SYS_renameat, AT_FDCWD, cat(epoch.directory, '/', kNewLogName).c_str(), AT_FDCWD,
                   name.c_str()),
               "cannot create ", quote(name)));
  // Sync the three directories that lead to the log: the epoch's, the journal's and the image's.
  Text directory = epoch.directory;
  for (int level = 0; level < 3 && log.keeps_old_data(); level++) {
    sys(SYS_fsync, open_file(String(directory), O_RDONLY).value_or({}).get());
    directory = directory_name(directory);
  }
  return memory;
}

Vector<String> list_epochs(const String& journal) {
  Vector<String> epochs;
  for (const String& name : list_directory(journal).value_or({})) {
    const String path = cat(journal, '/', name);
    if (parse_unsigned(name, 16) &&
        S_ISDIR(status_of(path, AT_SYMLINK_NOFOLLOW).value_or({}).st_mode))
      epochs.push_back(path);
  }
  return epochs;
}

bool is_in_use(const String& epoch_directory) {
  // NFS grants an exclusive lock only on a descriptor that is open for writing.
  const Fd log = open_in_epoch(epoch_directory, kLogName, O_RDWR);
  return log.valid() && sys_retry(SYS_flock, log.get(), LOCK_EX | LOCK_NB) == -EWOULDBLOCK;
}

void remove_epoch(const String& epoch_directory) {
  remove_old_data(epoch_directory);
  empty_directory(epoch_directory);
  remove_directory(epoch_directory);
  remove_directory(directory_name(epoch_directory));
}

std::optional<Epoch> find_predecessor(const String& epoch_directory) {
  for (const String& other : list_epochs(String(directory_name(epoch_directory)))) {
    if (other == epoch_directory) continue;
    Result<Epoch> epoch = Epoch::read(other);
    if (epoch.ok() && epoch->successor() == epoch_directory) return std::move(*epoch);
  }
  return std::nullopt;
}

void remove_earlier_epochs(const String& epoch_directory, const String& predecessor,
                           uint32_t images) {
  const String journal(directory_name(epoch_directory));
  Vector<String> kept = {epoch_directory};
  uint32_t age = 0;  // That of the newest image which needs the epoch.
  for (String earlier = predecessor; !earlier.empty();) {
    Result<Epoch> epoch = Epoch::read(earlier);
    if (!epoch.ok()) break;
    const String directory = std::exchange(earlier, epoch->predecessor());
    if (directory == predecessor || epoch->has(kClosed)) age++;
    const bool is_own = directory_name(directory) == journal;
    const bool keeps_old_data = epoch->header().facts.keeps_old_data != 0;
    if (is_own && keeps_old_data && age < images) {
      if (directory == predecessor)
        ignore(epoch->set_header_flags(epoch->header().flags | kClosed));
      kept.push_back(directory);
    } else if (is_own || !keeps_old_data) {
      remove_epoch(directory);
    } else {
      // This epoch belongs to another image, from which this run was restarted. The epoch's log
      // stays, to tell a restart of that image that the job has gone on under a different image.
      ignore(epoch->set_header_flags(epoch->header().flags | kSuperseded));
      remove_old_data(directory);
    }
  }
  for (const String& other : list_epochs(journal)) {
    if (std::ranges::count(kept, other) == 0 && !is_in_use(other)) remove_epoch(other);
  }
}

void remove_journal(const String& image) {
  for (const String& epoch : list_epochs(directory_of(image))) remove_epoch(epoch);
}

}  // namespace cr::journal

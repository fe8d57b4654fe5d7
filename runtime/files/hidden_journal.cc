#include "runtime/files/hidden_journal.h"

#include <dirent.h>

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/state/paths/path_utils.h"

namespace cr {

using namespace journal;

namespace {

template <class Visit>
void for_each_entry(const Fd& directory, Visit visit) {
  alignas(dirent64) char buffer[kPageSize];
  for (long size = 0; (size = sys(SYS_getdents64, directory.get(), buffer, sizeof buffer)) > 0;) {
    for (long at = 0; at < size;) {
      const auto& entry = *reinterpret_cast<const dirent64*>(buffer + at);
      if (const Text name = entry.d_name; name != "." && name != "..") visit(entry.d_name);
      at += entry.d_reclen;
    }
  }
}

Fd open_directory(int parent, const char* name) {
  return Fd(sys(SYS_openat, parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

template <class RemoveEntry>
bool remove_directory(int parent, const char* name, RemoveEntry remove_entry) {
  const Fd directory = open_directory(parent, name);
  for_each_entry(directory, [&](const char* entry) { remove_entry(directory.get(), entry); });
  return sys(SYS_unlinkat, parent, name, AT_REMOVEDIR) == 0;
}

void remove_file(int parent, const char* name) { sys(SYS_unlinkat, parent, name, 0); }
void remove_epoch_files(int parent, const char* name) {
  remove_directory(parent, name, remove_file);
}

// The directory of records beside the job's image. The image of a trial lies within that directory.
const PathText& own_records(const JournalScope& scope, PathText& buffer) {
  const Text beside = directory_name(directory_name(scope.log.directory()));
  if (base_name(directory_name(beside)) == kRecordsDirectory)
    return buffer.shorten(0).add(directory_name(beside));
  return buffer.shorten(0).add(beside).add("/").add(kRecordsDirectory);
}

}  // namespace

bool is_hidden_entry(int directory, const char* name) {
  const Text text = name;
  const bool holds_links = text.starts_with(kLinkDirectoryPrefix.substr(1));
  const bool holds_records = text == kRecordsDirectory;
  if (journal_tag == 0 || !(holds_links || holds_records || text.ends_with(".journal")))
    return false;
  const JournalScope scope;
  if (!scope.log.valid() || scope.log.directory().empty()) return false;
  if (holds_links)
    return scope.log.has_link_directory([&](Text links) { return base_name(links) == text; });
  PathText& buffer = scope.buffers().first;
  const PathText& hidden = holds_records
                               ? own_records(scope, buffer)
                               : buffer.shorten(0).add(directory_name(scope.log.directory()));
  FileStatus own{};
  FileStatus listed{};
  return text == base_name(hidden.text()) &&
         sys(SYS_newfstatat, AT_FDCWD, hidden.c_str(), &own, 0) == 0 &&
         sys(SYS_newfstatat, directory, name, &listed, 0) == 0 && same_inode(own, listed);
}

bool remove_hidden_journal(const JournalScope& scope, Text directory) {
  const Text journal = directory_name(scope.log.directory());
  if (scope.log.directory().empty() || directory_name(journal) != directory) return false;
  const PathText& path = scope.buffers().spare.shorten(0).add(journal);
  bool is_removed = false;
  run_with_empty_descriptor_table([&] {
    size_t entries = 0;
    const Fd parent = open_directory(AT_FDCWD, directory.data());
    for_each_entry(parent, [&](const char* name) { entries += name != kRecordsDirectory ? 1 : 0; });
    is_removed = entries == 1 && remove_directory(AT_FDCWD, path.c_str(), remove_epoch_files);
    if (is_removed) remove_directory(parent.get(), kRecordsDirectory.data(), remove_file);
  });
  return is_removed;
}

uint64_t visible_links(uint64_t device, uint64_t inode, uint64_t links) {
  if (links < 2 || journal_tag == 0 || (current_log().header().flags & kLinksNamedFile) == 0)
    return links;
  const JournalScope scope;
  FileStatus status{};
  status.st_dev = device;
  status.st_ino = inode;
  if (!scope.log.valid()) return links;
  const FileRecord* record = scope.log.find_file(status);
  const bool is_linked = record != nullptr && record->has(kLinked);
  return subtract_or_zero(links,
                          scope.log.count_earlier_links(device, inode) + (is_linked ? 1 : 0));
}

}  // namespace cr

#include "runtime/files/hidden_journal.h"

#include <dirent.h>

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

}  // namespace

bool is_hidden_entry(int directory, const char* name) {
  const Text text = name;
  const bool holds_links = text.starts_with(kLinkDirectoryPrefix.substr(1));
  if (journal_tag == 0 || !(holds_links || text.ends_with(".journal"))) return false;
  const JournalScope scope;
  if (!scope.log.valid() || scope.log.directory().empty()) return false;
  if (holds_links)
    return scope.log.has_link_directory([&](Text links) { return base_name(links) == text; });
  const PathText& journal =
      scope.buffers().first.shorten(0).add(directory_name(scope.log.directory()));
  FileStatus own{};
  FileStatus listed{};
  return text == base_name(journal.text()) &&
         sys(SYS_newfstatat, AT_FDCWD, journal.c_str(), &own, 0) == 0 &&
         sys(SYS_newfstatat, directory, name, &listed, 0) == 0 && same_inode(own, listed);
}

bool remove_hidden_journal(const JournalScope& scope, Text directory) {
  const Text journal = directory_name(scope.log.directory());
  if (scope.log.directory().empty() || directory_name(journal) != directory) return false;
  const PathText& path = scope.buffers().spare.shorten(0).add(journal);
  bool is_removed = false;
  run_with_empty_descriptor_table([&] {
    size_t entries = 0;
    for_each_entry(open_directory(AT_FDCWD, directory.data()), [&](const char*) { entries++; });
    is_removed = entries == 1 && remove_directory(AT_FDCWD, path.c_str(), remove_epoch_files);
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
  const FileRecord* record = scope.log.valid() ? scope.log.find_file(status) : nullptr;
  return record != nullptr && record->has(kLinked) ? links - 1 : links;
}

}  // namespace cr

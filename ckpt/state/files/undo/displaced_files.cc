#include "ckpt/state/files/undo/displaced_files.h"

#include <algorithm>

#include "ckpt/state/paths/path_utils.h"

namespace cr {
namespace {

constexpr size_t kLongestStem = 200;
constexpr Text kUnfinishedCopy = "partial";

long rename_file(const String& from, const String& to) {
  return sys(SYS_renameat, AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str());
}

Status remove_file(const String& path) {
  return check(sys(SYS_unlinkat, AT_FDCWD, path.c_str(), 0), "cannot remove ", quote(path));
}

}  // namespace

Status copy_file(const ReadableFile& file, uint64_t start, int to, Text name) {
  Bytes buffer(std::min(file.size() - start, 256 * kKiB));
  for (const Range data : intersect({start, file.size()}, file.data)) {
    for (uint64_t at = data.start; at < data.end; at += buffer.size()) {
      const std::span<uint8_t> wanted(buffer.data(), std::min(buffer.size(), data.end - at));
      CR_ASSIGN(const size_t got, read_at(file.fd.get(), wanted, at, file.name));
      CR_TRY(write_at(to, wanted.first(got), at - start, name));
    }
  }
  CR_TRY(check(sys_retry(SYS_ftruncate, to, file.size() - start), "cannot write ", quote(name)));
  return check(sys(SYS_fsync, to), "cannot sync ", quote(name));
}

bool DisplacedFiles::is_name_of_copy(Text name) {
  const size_t dot = name.rfind('.');
  if (dot == Text::npos)
    return name.starts_with(kUnfinishedCopy) &&
           (name == kUnfinishedCopy || parse_unsigned(name.substr(kUnfinishedCopy.size())));
  // The hash has no leading zeros, and must not be mistaken for a date with a time.
  const Text hash = name.substr(dot + 1);
  const size_t fewest_digits = parse_unsigned(hash) ? 15 : 11;
  return hash.size() >= fewest_digits && parse_unsigned(hash, 16).has_value();
}

Result<String> DisplacedFiles::choose_name(const ReadableFile& file, uint64_t start) {
  const long made = sys(SYS_mkdirat, AT_FDCWD, directory_.c_str(), S_IRWXU);
  if (made != -EEXIST) CR_TRY(check(made, "cannot create the directory ", quote(directory_)));
  CR_ASSIGN(const uint64_t hash, hash_part(file, {start, file.size()}));
  return cat(directory_, "/", base_name(file.name).substr(0, kLongestStem),
             start == 0 ? String() : cat(".from-", start), ".", Hex{hash + file.size()});
}

Status DisplacedFiles::sync_directory() {
  CR_ASSIGN(const Fd directory, open_file(directory_, O_RDONLY | O_DIRECTORY));
  const long result = sys(SYS_fsync, directory.get());
  return check(result == -EINVAL ? 0 : result, "cannot sync ", quote(directory_));
}

Result<String> DisplacedFiles::keep(const ReadableFile& file, uint64_t start) {
  CR_ASSIGN(const String kept, choose_name(file, start));
  if (status_of(kept).ok()) return kept;
  const String partial = cat(directory_, '/', kUnfinishedCopy, part_ != 0 ? cat(part_) : String());
  CR_ASSIGN(const Fd copy,
            open_file(partial, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
  if (Status copied = copy_file(file, start, copy.get(), kept); !copied.ok()) {
    ignore(remove_file(partial));
    return copied.error();
  }
  CR_TRY(check(rename_file(partial, kept), "cannot create ", quote(kept)));
  CR_TRY(sync_directory());
  return kept;
}

Result<String> DisplacedFiles::move_here(const String& path) {
  CR_ASSIGN(const ReadableFile file, open_readable(path, path));
  CR_ASSIGN(const String kept, choose_name(file, 0));
  // A file with a second hard link could still be changed through that link, so it is copied.
  if (file.status.st_nlink == 1 && rename_file(path, kept) == 0) return kept;
  CR_TRY(keep(file, 0));
  CR_TRY(remove_file(path));
  return kept;
}

}  // namespace cr

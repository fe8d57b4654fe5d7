#include "ckpt/sys/file.h"

#include <dirent.h>
#include <sys/resource.h>

#include <algorithm>
#include <climits>

#include "ckpt/sys/forced.h"
#include "ckpt/sys/strict_lookups.h"

namespace cr {
namespace {

Result<Vector<String>> list_open_directory(int directory, Text path) {
  Vector<String> names;
  Vector<uint64_t> buffer(512);
  for (;;) {
    const long size = sys_retry(SYS_getdents64, directory, buffer.data(), buffer.size() * 8);
    if (size < 0) return system_failure(size, "cannot list ", quote(path));
    if (size == 0) return names;
    for (long at = 0; at < size;) {
      const auto* entry = pointer_to<dirent64>(address_of(buffer.data()) + at);
      const Text name = entry->d_name;
      if (name != "." && name != "..") names.emplace_back(name);
      at += entry->d_reclen;
    }
  }
}

Vector<int> numbers_among(const Vector<String>& names) {
  Vector<int> numbers;
  for (const String& name : names) {
    if (auto number = parse_unsigned(name)) numbers.push_back(static_cast<int>(*number));
  }
  std::sort(numbers.begin(), numbers.end());
  return numbers;
}

bool close_by_ranges(std::span<const int> kept) {
  if (forced("no-close-range")) return false;
  Vector<int> sorted(kept.begin(), kept.end());
  std::sort(sorted.begin(), sorted.end());
  int first = 0;
  for (int fd : sorted) {
    if (fd > first && sys(SYS_close_range, first, fd - 1, 0) < 0) return false;
    first = std::max(first, fd + 1);
  }
  return sys(SYS_close_range, first, UINT_MAX, 0) == 0;
}

}  // namespace

Result<Fd> open_file(const String& path, int flags, unsigned mode) {
  const long fd = sys_retry(SYS_openat, AT_FDCWD, path.c_str(), flags | O_CLOEXEC, mode);
  if (fd >= 0) return Fd(fd);
  return system_failure(fd, (flags & O_CREAT) != 0 ? "cannot create " : "cannot open ",
                        quote(path));
}

Result<FileStatus> status_of(int fd) {
  FileStatus status{};
  CR_TRY(check(sys(SYS_fstat, fd, &status), "cannot examine descriptor ", fd));
  return status;
}

Result<FileStatus> status_of(const String& path, int at_flags) {
  FileStatus status{};
  const long result = sys(SYS_newfstatat, AT_FDCWD, path.c_str(), &status, at_flags);
  if (result >= 0) return status;
  StrictLookups::note_failure(result, path);
  return system_failure(result, "cannot find ", quote(path));
}

bool names_open_file(const String& path, int fd, int at_flags) {
  const Result<FileStatus> open = status_of(fd);
  const Result<FileStatus> named = status_of(path, at_flags);
  return open.ok() && named.ok() && open->st_dev == named->st_dev && open->st_ino == named->st_ino;
}

Result<String> read_file(const String& path) {
  CR_ASSIGN(const Fd file, open_file(path, O_RDONLY));
  String text(2000, '\0');
  for (size_t size = 0;;) {
    if (size == text.size()) text.resize(2 * size);
    const long got = sys_retry(SYS_read, file.get(), text.data() + size, text.size() - size);
    if (got < 0) return system_failure(got, "cannot read ", quote(path));
    if (got == 0) {
      text.resize(size);
      return text;
    }
    size += got;
  }
}

Result<bool> file_contains(const String& path, Text wanted) {
  CR_ASSIGN(const Fd file, open_file(path, O_RDONLY));
  char text[2 * kPageSize];
  for (size_t kept = 0;;) {
    const long got = sys_retry(SYS_read, file.get(), text + kept, sizeof text - kept);
    if (got < 0) return system_failure(got, "cannot read ", quote(path));
    const Text window(text, kept + got);
    if (got == 0 || window.find(wanted) != Text::npos) return got != 0;
    kept = std::min(window.size(), wanted.size());
    std::char_traits<char>::move(text, window.data() + window.size() - kept, kept);
  }
}

Status write_file(const String& path, Text text) {
  CR_ASSIGN(const Fd file, open_file(path, O_WRONLY));
  return write_all(file.get(), bytes_of(text), path);
}

Result<String> read_link(const String& path) {
  char target[PATH_MAX];
  const long size = sys(SYS_readlinkat, AT_FDCWD, path.c_str(), target, sizeof target);
  if (size < 0) return system_failure(size, "cannot read the link ", quote(path));
  return String(target, size);
}

Result<String> current_directory() {
  char path[PATH_MAX];
  const long size = sys(SYS_getcwd, path, sizeof path);
  if (size < 0) return system_failure(size, "cannot find the current directory");
  return String(path, size - 1);
}

Result<String> absolute_path(Text path) {
  if (path.starts_with('/')) return String(path);
  while (path.starts_with("./")) path.remove_prefix(2);
  CR_ASSIGN(const String directory, current_directory());
  return cat(directory, directory == "/" ? "" : "/", path);
}

Result<size_t> read_at(int fd, std::span<uint8_t> into, uint64_t offset, Text name) {
  size_t done = 0;
  while (done < into.size()) {
    const long got =
        sys_retry(SYS_pread64, fd, into.data() + done, into.size() - done, offset + done);
    if (got < 0) return system_failure(got, "cannot read ", quote(name));
    if (got == 0) break;
    done += got;
  }
  return done;
}

long read_exactly(int fd, std::span<uint8_t> into, uint64_t offset) {
  while (!into.empty()) {
    const long got = sys_retry(SYS_pread64, fd, into.data(), into.size(), offset);
    if (got <= 0) return got == 0 ? -ENODATA : got;
    into = into.subspan(got);
    offset += got;
  }
  return 0;
}

long write_exactly(int fd, ByteView bytes, uint64_t offset) {
  while (!bytes.empty()) {
    const long put = sys_retry(SYS_pwrite64, fd, bytes.data(), bytes.size(), offset);
    if (put <= 0) return put == 0 ? -ENOSPC : put;
    bytes = bytes.subspan(put);
    offset += put;
  }
  return 0;
}

Status write_at(int fd, ByteView bytes, uint64_t offset, Text name) {
  const long result = write_exactly(fd, bytes, offset);
  return result == 0 ? Status() : system_failure(result, "cannot write ", quote(name));
}

Status write_all(int fd, ByteView bytes, Text name) {
  while (!bytes.empty()) {
    const long put = sys_retry(SYS_write, fd, bytes.data(), bytes.size());
    if (put <= 0) return system_failure(put == 0 ? -ENOSPC : put, "cannot write ", quote(name));
    bytes = bytes.subspan(put);
  }
  return {};
}

Result<Vector<String>> list_directory(const String& path) {
  CR_ASSIGN(const Fd directory, open_file(path, O_RDONLY | O_DIRECTORY));
  return list_open_directory(directory.get(), path);
}

Result<Vector<int>> list_numbered(const String& path) {
  CR_ASSIGN(const Vector<String> names, list_directory(path));
  return numbers_among(names);
}

Result<Vector<int>> list_own_descriptors() {
  const String path = "/proc/thread-self/fd";
  CR_ASSIGN(const Fd directory, open_file(path, O_RDONLY | O_DIRECTORY));
  CR_ASSIGN(const Vector<String> names, list_open_directory(directory.get(), path));
  Vector<int> numbers = numbers_among(names);
  std::erase(numbers, directory.get());
  return numbers;
}

void close_all_except(std::span<const int> kept) {
  if (close_by_ranges(kept)) return;
  const auto is_kept = [&](int fd) { return std::ranges::count(kept, fd) != 0; };
  // Opening /proc/thread-self/fd needs a free descriptor, so close one first.
  int spare = 0;
  while (is_kept(spare)) spare++;
  sys(SYS_close, spare);
  for (int fd : list_own_descriptors().value_or({})) {
    if (!is_kept(fd)) sys(SYS_close, fd);
  }
}

uint64_t soft_limit(int resource) {
  rlimit limit{};
  sys(SYS_prlimit64, 0, resource, nullptr, &limit);
  return limit.rlim_cur;
}

void raise_descriptor_limit() {
  rlimit limit{};
  sys(SYS_prlimit64, 0, RLIMIT_NOFILE, nullptr, &limit);
  limit.rlim_cur = limit.rlim_max;
  sys(SYS_prlimit64, 0, RLIMIT_NOFILE, &limit, nullptr);
}

Status open_pipe(Fd& reading, Fd& writing) {
  int ends[2];
  CR_TRY(check(sys(SYS_pipe2, ends, O_CLOEXEC), "cannot make a pipe"));
  reading = Fd(ends[0]);
  writing = Fd(ends[1]);
  return {};
}

}  // namespace cr

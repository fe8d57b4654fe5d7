// Opens, reads, writes and lists files through raw system calls, and reports failures as Errors.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include "ckpt/base/result.h"
#include "ckpt/sys/syscall.h"

namespace cr {

// Owns a descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(long fd) : fd_(fd < 0 ? -1 : static_cast<int>(fd)) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() { close(); }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  // Returns the result of close(), which can report a delayed write error.
  long close() { return valid() ? sys(SYS_close, release()) : 0; }

 private:
  int fd_ = -1;
};

// Wraps the result of a system call that returns a descriptor. On failure, `what_failed` begins the
// error's message.
template <class... Parts>
Result<Fd> checked_fd(long result, const Parts&... what_failed) {
  if (result < 0) return system_failure(result, what_failed...);
  return Fd(result);
}

using FileStatus = struct stat;

// Always adds O_CLOEXEC.
Result<Fd> open_file(const String& path, int flags, unsigned mode = 0);
Result<FileStatus> status_of(int fd);
Result<FileStatus> status_of(const String& path, int at_flags = 0);

// Both ends get O_CLOEXEC.
Status open_pipe(Fd& reading, Fd& writing);

// Whether `path` names the file that is open as `fd`.
bool names_open_file(const String& path, int fd, int at_flags = 0);

Result<String> read_file(const String& path);
// Searches a file of any size for a short text, without holding the file in memory.
Result<bool> file_contains(const String& path, Text wanted);
Status write_file(const String& path, Text text);  // The file must exist, as under /proc.
Result<String> read_link(const String& path);
Result<String> current_directory();
Result<String> absolute_path(Text path);

// Fills `into` from `offset`. Returns 0, a negated errno, or -ENODATA at the end of the file. Needs
// no allocator.
long read_exactly(int fd, std::span<uint8_t> into, uint64_t offset);
// Writes all of `bytes` at `offset`. Returns 0 or a negated errno. Needs no allocator.
long write_exactly(int fd, ByteView bytes, uint64_t offset);

// In these three, `name` is the file's name for error messages. read_at() returns fewer bytes than
// requested only at the end of the file.
Result<size_t> read_at(int fd, std::span<uint8_t> into, uint64_t offset, Text name);
Status write_at(int fd, ByteView bytes, uint64_t offset, Text name);
Status write_all(int fd, ByteView bytes, Text name);

Result<Vector<String>> list_directory(const String& path);  // Without "." and "..".
// The directory's entries whose names are numbers, sorted. Under /proc these are processes, threads
// or descriptors.
Result<Vector<int>> list_numbered(const String& path);

// The calling thread's open descriptors, sorted.
Result<Vector<int>> list_own_descriptors();
// Closes every descriptor that is not in `kept`. This works even if the descriptor table is full.
void close_all_except(std::span<const int> kept);
// The caller's soft limit on an RLIMIT_ resource.
uint64_t soft_limit(int resource);

// Raises the soft limit on descriptors to the hard one.
void raise_descriptor_limit();

}  // namespace cr

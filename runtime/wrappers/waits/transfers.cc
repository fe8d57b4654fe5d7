// Wrappers of read(), write() and related calls. transfers.h explains why they are wrapped. The
// calls that work only on sockets are in socket_waits.cc.
#include "runtime/wrappers/waits/transfers.h"

#include <sys/random.h>
#include <sys/signalfd.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "ckpt/sys/file.h"
#include "runtime/files/inherited_pipes.h"
#include "runtime/wrappers/files/contents.h"
#include "runtime/wrappers/waits/signalfd_filter.h"

extern "C" [[noreturn]] void
__chk_fail();  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)

namespace cr {
namespace {

// /dev/zero and /dev/urandom fill the whole buffer unless a signal comes.
bool is_memory_device(int fd) {
  FileStatus status{};
  return sys(SYS_fstat, fd, &status) == 0 && S_ISCHR(status.st_mode) && major(status.st_rdev) == 1;
}

ssize_t write_and_record(int fd, const void* data, size_t size) {
  return record_write(write_to(fd, nullptr, size), [&] { return CR_NEXT(write)(fd, data, size); });
}

}  // namespace

ssize_t read_descriptor(int fd, void* data, size_t size) {
  note_descriptor_use(fd);
  const auto move = [&](void* rest, size_t count) { return CR_NEXT(read)(fd, rest, count); };
  for (Transfer transfer(fd, Direction::kIn, false);;) {
    const uint32_t serial = resume_serial;
    const int pid = job.pid;
    ssize_t done = transfer.make([&] { return move(data, size); });
    if (transfer.was_cut_short() && is_memory_device(fd)) {
      return transfer.finish(data, size, done, move);
    }
    if (done <= 0 || !may_have_signalfd.load(std::memory_order_relaxed)) return done;
    done = filter_signalfd_records(fd, data, done, std::max(serial, serial_at_call_restart()), pid);
    if (done > 0) return done;
  }
}

}  // namespace cr

using namespace cr;

CR_WRAPPER ssize_t read(int fd, void* data, size_t size) { return read_descriptor(fd, data, size); }

// _FORTIFY_SOURCE turns read() into this.
CR_WRAPPER ssize_t __read_chk(int fd, void* data, size_t size, size_t room) {
  if (size > room) __chk_fail();
  return read_descriptor(fd, data, size);
}

CR_WRAPPER ssize_t readv(int fd, const iovec* pieces, int count) {
  // A signalfd is read into the first buffer only, so that its triggers can be filtered out.
  if (may_have_signalfd && count > 0 && is_signalfd(fd) &&
      pieces[0].iov_len >= sizeof(signalfd_siginfo)) {
    return read_descriptor(fd, pieces[0].iov_base, pieces[0].iov_len);
  }
  note_descriptor_use(fd);
  Transfer transfer(fd, Direction::kIn, false);
  const ssize_t done = transfer.make([&] { return CR_NEXT(readv)(fd, pieces, count); });
  if (!transfer.was_cut_short() || !is_memory_device(fd)) return done;
  return transfer.finish(std::span(pieces, count), done,
                         [&](void* rest, size_t size) { return CR_NEXT(read)(fd, rest, size); });
}

CR_WRAPPER ssize_t write(int fd, const void* data, size_t size) {
  note_descriptor_use(fd);
  const auto move = [&](const void* rest, size_t count) {
    return write_and_record(fd, rest, count);
  };
  Transfer transfer(fd, Direction::kOut, false);
  const ssize_t done = transfer.make([&] { return move(data, size); });
  return transfer.was_cut_short() ? transfer.finish(data, size, done, move) : done;
}

CR_WRAPPER ssize_t writev(int fd, const iovec* pieces, int count) {
  note_descriptor_use(fd);
  Transfer transfer(fd, Direction::kOut, false);
  const ssize_t done = transfer.make([&] {
    return record_write(write_to(fd, nullptr, total_size(pieces, count)),
                        [&] { return CR_NEXT(writev)(fd, pieces, count); });
  });
  if (!transfer.was_cut_short()) return done;
  return transfer.finish(std::span(pieces, count), done,
                         [&](void* rest, size_t size) { return write_and_record(fd, rest, size); });
}

CR_WRAPPER ssize_t getrandom(void* data, size_t size, unsigned flags) {
  const auto move = [&](void* rest, size_t count) {
    return CR_NEXT(getrandom)(rest, count, flags);
  };
  Transfer transfer(-1, Direction::kIn, false);
  const ssize_t done = transfer.make([&] { return move(data, size); });
  return transfer.was_cut_short() ? transfer.finish(data, size, done, move) : done;
}

#include "ckpt/state/sockets/in_flight.h"

#include <algorithm>

#include "ckpt/state/kind/fdinfo.h"
#include "ckpt/state/kind/stopped_job.h"
#include "ckpt/state/sockets/socket.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

// Duplicates `fd` to a number above 2, because some kinds treat the standard streams specially.
Result<Fd> duplicate(int fd) {
  return checked_fd(sys(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 3), "cannot copy a descriptor in flight");
}

}  // namespace

DescriptorsInFlight::~DescriptorsInFlight() {
  if (capture_.processes.size() == job_size_) return;
  capture_.processes.pop_back();
  capture_.snapshot.processes.pop_back();
}

Status DescriptorsInFlight::search(int fd) {
  if (int_option(fd, SOL_SOCKET, SO_DOMAIN) != AF_UNIX || !poll_for(fd, POLLIN) ||
      int_option(fd, SOL_SOCKET, SO_ACCEPTCONN) == 1) {
    return {};
  }
  CR_ASSIGN(const String info, read_file(cat("/proc/thread-self/fdinfo/", fd)));
  // fdinfo counts the descriptors in flight since Linux 5.6. Older kernels need the peek below.
  if (!forced("no-scm-count") && number_field(info, "scm_fds", 10) == 0U) return {};
  CR_ASSIGN(const FileStatus status, status_of(fd));
  const auto is_this = [&](const auto& queue) { return queue.first == status.st_ino; };
  if (std::ranges::any_of(queues_, is_this) || poll_for(fd, POLLPRI)) return {};
  const LiveFile socket{.fd = fd, .status = status};
  Packets packets;
  CR_TRY(guard_queues(capture_, {&socket, 1}, [&]() -> Status {
    CR_ASSIGN(packets, peek_packets(fd));
    return {};
  }));
  for (Packet& packet : packets) {
    for (Fd& descriptor : packet.descriptors) {
      CR_ASSIGN(descriptor, duplicate(descriptor.get()));
      CR_ASSIGN(Fd copy, duplicate(descriptor.get()));
      copies_.push_back({.number = descriptor.get(), .duplicate = copy.get()});
      capture_.held.push_back(std::move(copy));
    }
  }
  queues_.emplace_back(status.st_ino, std::move(packets));
  return {};
}

Status DescriptorsInFlight::collect() {
  for (const LiveProcess& process : capture_.processes) {
    for (const LiveDescriptor& live : process.descriptors) {
      CR_TRY(search(live.duplicate));
    }
  }
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
  for (size_t i = 0; i < copies_.size(); i++) CR_TRY(search(copies_[i].number));
  if (copies_.empty()) return {};
  std::ranges::sort(copies_, {}, &LiveDescriptor::number);
  capture_.processes.push_back({.proc = "/proc/thread-self", .descriptors = std::move(copies_)});
  Process& saver = capture_.snapshot.processes.emplace_back();
  saver.pid = own_pid();
  saver.name = "descriptors in flight";
  return {};
}

Status DescriptorsInFlight::check(const LiveFile& file) const {
  if (!is_holder(file.holders.back())) return {};
  // An inotify instance cannot be in flight, because that kind is restored after the sockets.
  bool is_refused = file.link == "anon_inode:inotify";
  if (is_holder(file.holders[0])) {
    CR_ASSIGN(const String info, read_fdinfo(capture_, file.holders[0]));
    is_refused |= find_field(info, "lock") || find_field(info, "tfd") ||
                  (file.flags & O_ASYNC) != 0 || sys(SYS_fcntl, file.fd, F_GETSIG) > 0;
  }
  if (!is_refused) return {};
  return transient_failure(
      "the job has descriptors in flight, of which ", quote(file.link),
      " has a lock, a watch or a signal set; save once the job has received it");
}

Result<Packets> DescriptorsInFlight::take_queue(const LiveFile& socket) {
  const auto is_this = [&](const auto& queue) { return queue.first == socket.status.st_ino; };
  const auto found = std::ranges::find_if(queues_, is_this);
  if (found == queues_.end()) {
    CR_ASSIGN(Packets packets, peek_packets(socket.fd));
    if (std::ranges::all_of(packets, [](const Packet& p) { return p.descriptors.empty(); })) {
      return packets;
    }
    return transient_failure(describe_holder(capture_, socket.holders[0]),
                             " was sent descriptors during the checkpoint; save again");
  }
  for (Packet& packet : found->second) {
    for (const Fd& descriptor : packet.descriptors) {
      const Vector<Descriptor>& table = capture_.snapshot.processes.back().descriptors;
      packet.files.push_back(
          std::ranges::lower_bound(table, descriptor.get(), {}, &Descriptor::number)->open_file);
    }
  }
  return std::move(found->second);
}

}  // namespace cr

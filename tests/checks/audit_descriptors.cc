// The audit of a job's descriptors, through their fdinfo and through duplicates of them.
#include <fcntl.h>
#include <linux/kcmp.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <termios.h>

#include <algorithm>

#include "../jobs/newer_constants.h"
#include "audit.h"

namespace checks {
namespace {

struct Seen {
  std::string name;
  Descriptor duplicate;
  struct stat status;
};

// Every option is tried, so that one which ckpt has never heard of is compared too. These are left
// out: they identify the socket or its peer, measure traffic, or change when they are read.
bool is_volatile(int level, int name) {
  static const std::map<int, std::vector<int>> kVolatile = {
      {SOL_SOCKET,
       {SO_ERROR, SO_PEERCRED, SO_INCOMING_CPU, SO_MEMINFO, SO_INCOMING_NAPI_ID, SO_COOKIE,
        SO_PEERGROUPS, 72 /* SO_BUF_LOCK */, 77 /* SO_PEERPIDFD */}},
      {IPPROTO_IP, {IP_MTU, IP_PKTOPTIONS, IP_MULTICAST_TTL /* TCP keeps the peer's TTL there. */}},
      {IPPROTO_TCP,
       {TCP_MAXSEG, TCP_WINDOW_CLAMP, TCP_INFO, TCP_QUICKACK, TCP_CC_INFO, TCP_SAVED_SYN,
        TCP_TIMESTAMP, TCP_ZEROCOPY_RECEIVE}}};
  const auto names = kVolatile.find(level);
  return names != kVolatile.end() && std::ranges::count(names->second, name) != 0;
}

std::string hex_bytes(const void* start, size_t size) {
  std::string text;
  for (size_t i = 0; i < size; i++) text += hex(static_cast<const uint8_t*>(start)[i]) + ".";
  return text;
}

int int_option(int fd, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  getsockopt(fd, SOL_SOCKET, name, &value, &size);
  return value;
}

void audit_options(int fd, int level, bool is_tcp, const std::string& name, Record& record) {
  constexpr int kNames = 105;
  for (int option = 1; option < kNames; option++) {
    char value[16] = {};
    socklen_t size = sizeof value;
    // TCP chooses its buffers' sizes itself, unless the job has fixed them.
    const int lock = level != SOL_SOCKET ? 0 : (option == SO_SNDBUF) + 2 * (option == SO_RCVBUF);
    if (is_tcp && lock != 0 && (int_option(fd, 72) & lock) == 0) continue;
    // The firewall's options start at 64.
    if (level == IPPROTO_IP && option >= 64) break;
    if (is_volatile(level, option) || getsockopt(fd, level, option, value, &size) < 0) continue;
    size = std::min<socklen_t>(size, sizeof value);
    if (std::all_of(value, value + size, [](char byte) { return byte == 0; })) continue;
    record[name + "option " + std::to_string(level) + "/" + std::to_string(option)] =
        hex_bytes(value, size);
  }
}

void audit_socket(int fd, const std::string& name, Record& record) {
  const int protocol = int_option(fd, SO_PROTOCOL);
  audit_options(fd, SOL_SOCKET, protocol == IPPROTO_TCP, name, record);
  if (int_option(fd, SO_DOMAIN) == AF_INET) {
    for (const int level : {int{IPPROTO_IP}, protocol})
      audit_options(fd, level, false, name, record);
  }
  for (const auto call : {getsockname, getpeername}) {
    sockaddr_storage address{};
    socklen_t size = sizeof address;
    if (call(fd, reinterpret_cast<sockaddr*>(&address), &size) < 0) size = 0;
    record[name + "addresses"] += hex_bytes(&address, size) + " ";
  }
  // How TCP divides the bytes in flight between the two ends is not the job's to know.
  int unread = 0;
  if (protocol != IPPROTO_TCP && ioctl(fd, FIONREAD, &unread) == 0) {
    record[name + "unread"] = std::to_string(unread);
  }
  pollfd events{fd, POLLRDHUP | POLLPRI, 0};
  poll(&events, 1, 0);
  record[name + "events"] = hex(events.revents);
}

void audit_object(const Seen& file, const std::string& path, Record& record) {
  const int fd = file.duplicate.get();
  const std::string& name = file.name;
  if (S_ISSOCK(file.status.st_mode)) audit_socket(fd, name, record);
  if (S_ISREG(file.status.st_mode)) {
    record[name + "mode"] = hex(file.status.st_mode);
    record[name + "content"] = hex(file.status.st_size) + " " + digest(read_text(path));
    record[name + "seals"] = std::to_string(fcntl(fd, F_GET_SEALS));
  }
  if (int unread = 0; S_ISFIFO(file.status.st_mode) && ioctl(fd, FIONREAD, &unread) == 0) {
    record[name + "pipe"] = hex(unread) + " of " + hex(fcntl(fd, F_GETPIPE_SZ));
  }
  if (termios modes{}; S_ISCHR(file.status.st_mode) && tcgetattr(fd, &modes) == 0) {
    record[name + "terminal"] = hex_bytes(&modes, sizeof modes);
  }
}

// Without the numbers of inodes, mounts and processes, which a restart changes.
void audit_fdinfo(const std::string& info, const std::string& name, Record& record) {
  constexpr unsigned kWaysOfOpening = 0100000 /* O_LARGEFILE */ | O_NOFOLLOW | O_TMPFILE;
  const auto flags = std::stoul("0" + field(info, "flags"), nullptr, 8);
  record[name + "flags"] = hex(flags & ~kWaysOfOpening);
  for (const char* key : {"pos", "eventfd-count", "eventfd-semaphore", "sigmask", "clockid",
                          "ticks", "it_interval", "scm_fds"}) {
    if (std::string value = field(info, key); !value.empty()) record[name + key] = std::move(value);
  }
  for (const std::string_view line : split(info, '\n')) {
    if (line.starts_with("tfd:")) record[name + std::string(line.substr(0, line.find("pos:")))];
    if (!line.starts_with("lock:")) continue;
    const std::vector<std::string_view> words = split(line, ' ');
    std::string lock = name + "lock";
    for (const size_t word : {1, 3, 6, 7}) lock.append(" ").append(words.at(word));
    record[lock];
  }
}

// An object without a lasting name is known by its kind.
std::string lasting_name(const std::string& link) {
  if (link.starts_with("/dev/pts/")) return "terminal";
  if (link.ends_with(" (deleted)") && !link.starts_with("/memfd:")) return "deleted";
  return link.starts_with("anon_inode:") ? link : link.substr(0, link.find(":["));
}

}  // namespace

void audit_descriptors(const std::map<std::string, int>& processes, Record& record) {
  std::vector<Seen> seen;
  for (const auto& [process, pid] : processes) {
    const Descriptor handle(syscall(SYS_pidfd_open, pid, 0));
    for (const int number : numbers_in(proc(pid) + "/fd")) {
      const std::string path = proc(pid) + "/fd/" + std::to_string(number);
      Seen file{process + ": descriptor " + std::to_string(number) + ": ",
                Descriptor(syscall(SYS_pidfd_getfd, handle.get(), number, 0))};
      record[file.name + "link"] = lasting_name(link_target(path));
      // The standard streams become the restarter's.
      if (number <= STDERR_FILENO) continue;
      if (fstat(file.duplicate.get(), &file.status) < 0) record[file.name + "unreadable"];
      audit_fdinfo(read_text(proc(pid) + "/fdinfo/" + std::to_string(number)), file.name, record);
      const auto has_same_inode = [&](const Seen& other) {
        return other.status.st_ino == file.status.st_ino &&
               other.status.st_dev == file.status.st_dev;
      };
      const auto same = std::ranges::find_if(seen, [&](const Seen& other) {
        return has_same_inode(other) && syscall(SYS_kcmp, getpid(), getpid(), KCMP_FILE,
                                                other.duplicate.get(), file.duplicate.get()) == 0;
      });
      if (same != seen.end()) {
        record[file.name + "shares the description of"] = same->name;
        continue;
      }
      if (const auto other = std::ranges::find_if(seen, has_same_inode); other != seen.end()) {
        record[file.name + "shares the inode of"] = other->name;
      }
      audit_object(file, path, record);
      seen.push_back(std::move(file));
    }
  }
}

}  // namespace checks

#include "restart/ids/pid_claims.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>

#include "ckpt/sys/channel.h"
#include "ckpt/sys/clock.h"

namespace cr {
namespace {

constexpr int64_t kLongestWait = 3 * kMinute;
// A restart that is cycling passes far more ids than this in that time.
constexpr int64_t kStallTime = 2 * kSecond;
constexpr int kLeastProgress = 2000;

// Containers may share a network namespace, and yet each has a counter of its own.
String claim_prefix() {
  return cat("ckpt-next-pid-", status_of("/proc/self/ns/pid").value_or({}).st_ino, '-');
}

// Returns 0 if there is none.
int find_first_claim(PidCounter counter, int distance, int ignored) {
  const String sockets = read_file("/proc/net/unix").value_or({});
  const String prefix = cat('@', claim_prefix());
  int first = 0;
  for (size_t at = 0; (at = sockets.find(prefix, at)) != String::npos;) {
    Text rest = Text(sockets).substr(at += prefix.size());
    const uint64_t number = parse_unsigned(take_until(rest, '-')).value_or(0);
    const auto id = static_cast<int>(std::min<uint64_t>(number, counter.limit));
    if (id == ignored || !counter.can_reach(id) || counter.distance_to(id) >= distance) continue;
    distance = counter.distance_to(id);
    first = id;
  }
  return first;
}

}  // namespace

Fd claim_id(int id) {
  Fd socket =
      checked_fd(sys(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "no socket").value_or({});
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t size = cat(claim_prefix(), id, '-', Hex{random_nonce()})
                          .copy(address.sun_path + 1, sizeof address.sun_path - 1);
  sys(SYS_bind, socket.get(), &address, offsetof(sockaddr_un, sun_path) + 1 + size);
  return socket;
}

Status ClaimsOfOthers::yield_to_nearer(const PidCounterFile& file,
                                       FunctionRef<int(PidCounter)> distance) {
  struct {
    int id = 0;
    int distance = 0;
    int64_t time = 0;
  } progress;
  while (waited_ < kLongestWait) {
    CR_ASSIGN(const PidCounter counter, file.read());
    const int first = find_first_claim(counter, distance(counter), stalled_id_);
    if (first == 0) break;
    const int64_t now = monotonic_now();
    const int ahead = counter.distance_to(first);
    if (first != progress.id || progress.distance - ahead >= kLeastProgress)
      progress = {first, ahead, now};
    if (now - progress.time > kStallTime) stalled_id_ = first;
    // The counter takes several microseconds for each id, so this sleep ends before it has come.
    sleep_for(
        std::clamp<int64_t>(distance(counter) * kMicrosecond, kMillisecond, 50 * kMillisecond));
    waited_ += monotonic_now() - now;
  }
  return {};
}

}  // namespace cr

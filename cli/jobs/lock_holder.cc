#include "cli/jobs/lock_holder.h"

#include <sys/file.h>
#include <unistd.h>

#include "ckpt/journal/epoch.h"
#include "ckpt/proc/stat.h"
#include "ckpt/sys/channel.h"
#include "cli/host/host_name.h"

namespace cr {
namespace {

// Process ids mean the same only within one boot and one pid namespace. So a run in another
// namespace counts as one on another node.
String scope_of_ids() {
  constexpr uint64_t kFirstPidNamespace = 0xeffffffc;
  const uint64_t inode = status_of("/proc/self/ns/pid").value_or({}).st_ino;
  const String boot = journal::boot_id();
  return inode == 0 || inode == kFirstPidNamespace ? boot : cat(boot, '/', Hex{inode});
}

// A claim that says only which node this is.
const Claim& this_node() {
  static const Claim node = [] {
    const auto word = [](const String& text) { return text.empty() ? "-" : printable(text); };
    String host = word(host_name());
    std::ranges::replace(host, ' ', '_');
    return Claim{.host = host, .boot_id = word(scope_of_ids())};
  }();
  return node;
}

}  // namespace

Claim new_claim() {
  return {static_cast<uint64_t>(getpid()), this_node().host, this_node().boot_id,
          read_stat(getpid()).value_or({}).start_ticks, random_nonce()};
}

bool is_local(const Claim& claim) {
  const Claim& own = this_node();
  return claim.pid == 0 ||
         (claim.host == own.host && (claim.boot_id.empty() || claim.boot_id == own.boot_id));
}

bool has_ended(const Claim& claim) {
  if (claim.pid == 0 || !is_local(claim)) return false;
  const Result<ProcessStat> stat = read_stat(static_cast<int>(claim.pid));
  return !stat.ok() || stat->has_ended() ||
         (claim.nonce != 0 && stat->start_ticks != claim.start_ticks);
}

std::optional<LockHolder> find_lock_holder(const String& lock_path,
                                           FunctionRef<int64_t()> file_clock) {
  // Opening the file makes NFS fetch its present date.
  const Result<Fd> file = open_file(lock_path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  if (!file.ok()) return std::nullopt;
  LockHolder holder{Claim::read(file->get()),
                    to_nanoseconds(status_of(file->get()).value_or({}).st_mtim)};
  if (holder.claim.nonce == 0) {
    holder.is_alive = flock(file->get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  } else if (is_local(holder.claim)) {
    holder.is_alive = !has_ended(holder.claim);
  } else {
    holder.silent_for = file_clock() - holder.renewed_at;
    holder.is_alive = holder.silent_for < kClaimLifetime;
  }
  return holder;
}

}  // namespace cr

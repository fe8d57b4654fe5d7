#include "cli/launch/image_lock.h"

#include <sys/file.h>
#include <unistd.h>

#include <csignal>

#include "ckpt/image/io/image_file.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/log.h"
#include "cli/jobs/lock_holder.h"

namespace cr {
namespace {

// How long to wait for a holder on this node. A supervisor that has just been killed or evicted
// takes a moment to exit. Once it is dead, the rest of its job may hold the lock for much longer
// while it frees a large memory.
constexpr int64_t kLiveHolderTimeout = kSecond;
constexpr int64_t kDeadHolderTimeout = kMinute;
constexpr int64_t kLocalPollInterval = 2 * kMillisecond;
constexpr int64_t kRemotePollInterval = 250 * kMillisecond;

// Tries to take the lock. On a file system without locks, the claim alone decides.
bool is_locked_by_another(int fd) {
  return !forced("no-flock") && flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

// Opens the file afresh, because NFS shows another node's writes only then.
std::optional<Claim> read_claim(const String& path) {
  const Result<Fd> file = open_file(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  return file.ok() ? std::optional(Claim::read(file->get())) : std::nullopt;
}

Error in_use(const String& image, const Claim& holder) {
  const String who = holder.pid == 0
                         ? String()
                         : cat(" (process ", holder.pid, " on ", printable(holder.host), ")");
  return {.message = cat(quote(image), " is locked: a running job", who,
                         " is writing to it; wait for that job, or choose another --image"),
          .code = EWOULDBLOCK};
}

Error cannot_write(const String& image, const Error& cause) {
  Error error = system_failure(-cause.code, "cannot write the image ", quote(image));
  error.message += "; choose another place with --image";
  return error;
}

// Watches the file at `path` until it changes, or for `duration`. Returns its last state.
std::optional<Claim> watch(const String& path, const Claim& first, int64_t duration) {
  const int64_t start = monotonic_now();
  for (int64_t pause = kLocalPollInterval;; pause = std::min(2 * pause, kRemotePollInterval)) {
    sleep_for(pause);
    const bool is_last_look = monotonic_now() - start >= duration;
    const std::optional<Claim> found = read_claim(path);
    if (found != first || is_last_look) return found;
  }
}

// Returns true if the run that holds the open lock `file` is gone, and false if the caller is to
// look again. Fails if that run is alive.
Result<bool> await_end_of(const Claim& holder, const Fd& file, const String& image, int64_t began) {
  const bool is_here = is_local(holder);
  const bool runs_here = is_here && holder.nonce != 0 && !has_ended(holder);
  if (runs_here || ((is_here || holder.nonce == 0) && is_locked_by_another(file.get()))) {
    if (monotonic_now() - began > (has_ended(holder) ? kDeadHolderTimeout : kLiveHolderTimeout))
      return in_use(image, holder);
    sleep_for(kLocalPollInterval);
    return false;
  }
  if (is_here || holder.nonce == 0) return true;
  // flock() says nothing of another node, so only the renewals tell whether the holder lives.
  log_info("the job last ran on ", printable(holder.host), "; waiting up to ",
           human_duration(kClaimLifetime), " to see that it has ended there");
  const std::optional<Claim> found = watch(lock_path_of(image), holder, kClaimLifetime);
  if (found && found->nonce == holder.nonce && found != holder) return in_use(image, holder);
  return found == holder;
}

// Removes the file of a run that was killed in the middle of replace().
Status remove_if_abandoned(const String& candidate) {
  const Result<Fd> file = open_file(candidate, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  if (!file.ok()) return file.error().code == ENOENT ? Status() : file.error();
  const Claim owner = Claim::read(file->get());
  const int64_t patience = owner.pid == 0 ? kLiveHolderTimeout : kClaimLifetime;
  if (!has_ended(owner) && watch(candidate, owner, patience) != owner) return {};
  if (!names_open_file(candidate, file->get()) || unlink(candidate.c_str()) == 0 || errno == ENOENT)
    return {};
  return Error{.code = errno};
}

}  // namespace

// Gives the lock file this run's claim, if it is still `old_file` with the claim `expected`, or is
// still missing.
// Creating a file exclusively is atomic on every file system, so of several nodes only one gets to
// create the candidate, compare the lock file and rename.
Result<bool> ImageLock::replace(const String& image, const Result<Fd>& old_file,
                                const std::optional<Claim>& expected) {
  const String candidate = sidecar_path(follow_symlinks(image), "claim");
  Result<Fd> file = open_file(candidate, O_RDWR | O_CREAT | O_EXCL, 0600);
  if (!file.ok() && file.error().code != EEXIST) return cannot_write(image, file.error());
  if (!file.ok()) {
    const Status removed = remove_if_abandoned(candidate);
    return removed.ok() ? Result<bool>(false) : cannot_write(image, removed.error());
  }
  fchmod(file->get(), 0600);  // The umask may have removed the owner's bits.
  is_locked_by_another(file->get());
  const Claim claim = new_claim();
  // A full disk or a file size limit must not keep the job from starting. flock() then works alone.
  const auto size_signal = signal(SIGXFSZ, SIG_IGN);
  const bool is_written = claim.write(file->get()).ok();
  signal(SIGXFSZ, size_signal);
  const bool is_unchanged =
      read_claim(path_) == expected && (!old_file.ok() || names_open_file(path_, old_file->get()));
  if (!names_open_file(candidate, file->get())) return false;
  const int error = is_unchanged && rename(candidate.c_str(), path_.c_str()) != 0 ? errno : 0;
  if (!is_unchanged || error != 0) unlink(candidate.c_str());
  if (error != 0) return cannot_write(image, Error{.code = error});
  if (!is_unchanged) return false;
  file_ = std::move(*file);
  nonce_ = is_written ? claim.nonce : 0;
  if (!is_written)
    log_info("cannot write ", quote(path_), "; do not start this job on another node too");
  taken_at_ = read_clock(CLOCK_BOOTTIME);
  return true;
}

Result<ImageLock> ImageLock::take(const String& image) {
  if (const auto status = status_of(image); status.ok() && !S_ISREG(status->st_mode)) {
    return failure(quote(image),
                   S_ISDIR(status->st_mode) ? " is a directory" : " is a special file",
                   "; an image is an ordinary file");
  }
  ImageLock lock;
  lock.path_ = lock_path_of(image);
  for (const int64_t began = monotonic_now();;) {
    const Result<Fd> file = open_file(lock.path_, O_RDWR | O_NOFOLLOW);
    if (!file.ok() && file.error().code != ENOENT) return cannot_write(image, file.error());
    std::optional<Claim> holder;
    int64_t renewed_at = 0;
    if (file.ok()) {
      renewed_at = to_nanoseconds(status_of(file->get()).value_or({}).st_mtim);
      holder = Claim::read(file->get());
      CR_ASSIGN(const bool is_gone, await_end_of(*holder, *file, image, began));
      if (!is_gone) continue;
    }
    CR_ASSIGN(const bool is_taken, lock.replace(image, file, holder));
    if (!is_taken) continue;
    if (holder && holder->pid != 0) lock.left_behind_at_ = renewed_at;
    // The dead node may still seem to hold the lock on its unfinished save.
    if (holder && !is_local(*holder))
      unlink(storage::temporary_name(follow_symlinks(image)).c_str());
    return lock;
  }
}

void ImageLock::lend_to(JobContext& context) const {
  context.claim = nonce_;
  context.lock_descriptor = file_.get();
  context.claimed_at = taken_at_;
}

void ImageLock::release() {
  if (file_.valid() && names_open_file(path_, file_.get())) unlink(path_.c_str());
  file_.close();
}

}  // namespace cr

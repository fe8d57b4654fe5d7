#include "ckpt/job/claim.h"

#include <sys/file.h>

#include "ckpt/image/format/sidecar_paths.h"

namespace cr {
namespace {

// Unlike CLOCK_MONOTONIC, this clock also counts the time for which the node was suspended.
int64_t now() { return read_clock(CLOCK_BOOTTIME); }

Error lost_claim(const JobContext& context) {
  return failure(kLostClaimMessage, quote(context.image),
                 ", perhaps because this run was stopped for long; leave the job to that run");
}

// Gives the new file the number of the old lock. Fails if the image's directory is gone too.
bool create_file_again(const JobContext& context) {
  const Result<Fd> file = open_file(lock_path_of(context.image), O_RDWR | O_CREAT | O_EXCL, 0600);
  if (!file.ok()) return false;
  sys(SYS_flock, file->get(), LOCK_EX | LOCK_NB);
  return sys(SYS_dup3, file->get(), context.lock_descriptor, O_CLOEXEC) >= 0;
}

}  // namespace

Claim Claim::read(int fd) {
  uint8_t bytes[256];
  Text rest = text_of({bytes, read_at(fd, bytes, 0, "").value_or(0)});
  Text line = take_until(rest, '\n');
  const auto number = [&] { return parse_unsigned(take_word(line)).value_or(0); };
  return {number(), String(take_word(line)), String(take_word(line)), number(), number(), number()};
}

Status Claim::write(int fd) const {
  const String line =
      cat(pid, ' ', host, ' ', boot_id, ' ', start_ticks, ' ', nonce, ' ', renewals, '\n');
  CR_TRY(write_at(fd, bytes_of(line), 0, "the lock file"));
  // NFS sends a file's data to the server when any descriptor of the file is closed.
  return check(Fd(sys(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 0)).close(), "cannot write the lock file");
}

String lock_path_of(const String& image) { return sidecar_path(follow_symlinks(image), "lock"); }

Status check_claim(const JobContext& context) {
  if (context.claim == 0) return {};
  const Fd file = open_file(lock_path_of(context.image), O_RDONLY | O_NONBLOCK).value_or({});
  const uint64_t nonce = Claim::read(file.get()).nonce;
  return nonce == 0 || nonce == context.claim ? Status() : lost_claim(context);
}

ClaimRenewer::ClaimRenewer(const JobContext& context)
    : context_(context),
      claim_(Claim::read(context.lock_descriptor)),
      last_renewal_(context.claimed_at) {}

int64_t ClaimRenewer::time_left() const {
  return context_.claim == 0 ? -1
                             : std::max<int64_t>(last_renewal_ + kClaimRenewalPeriod - now(), 0);
}

Status ClaimRenewer::renew() {
  if (time_left() != 0) return {};
  const bool may_have_expired = now() - last_renewal_ >= kClaimLifetime;
  // A takeover replaces the file. The other run may have ended since, and have removed its own.
  const Result<FileStatus> own = status_of(context_.lock_descriptor);
  const bool is_unlinked = own.ok() ? own->st_nlink == 0 : own.error().code == ESTALE;
  if (is_unlinked && may_have_expired && !is_without_file_) return lost_claim(context_);
  if (is_unlinked || may_have_expired) CR_TRY(check_claim(context_));
  // Nobody can have taken over yet, so the user or the job has deleted the file.
  if (is_unlinked) is_without_file_ = !create_file_again(context_);
  last_renewal_ = now();
  claim_.renewals++;
  ignore(claim_.write(context_.lock_descriptor));
  return {};
}

}  // namespace cr

// ImageLock keeps two runs from writing one image. The lock is a sidecar file, because each save
// may replace the image's inode. flock() on that file decides among the runs on one node, and the
// claim in it decides among nodes; see ckpt/job/claim.h.
#pragma once

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/job/claim.h"

namespace cr {

class ImageLock {
 public:
  // The error's code is EWOULDBLOCK if a running job holds the lock. Any other error means that no
  // image can be written there. If another node has left the lock behind, this first waits for
  // kClaimLifetime, to see that the claim is no longer renewed.
  static Result<ImageLock> take(const String& image);

  ImageLock() = default;
  ImageLock(ImageLock&&) = default;
  ImageLock& operator=(ImageLock&&) = default;
  ~ImageLock() { release(); }

  // The random number in this run's claim, or 0 if the claim could not be written.
  uint64_t nonce() const { return nonce_; }
  // Lets the job's supervisor renew the claim.
  void lend_to(JobContext& context) const;
  // If a run that was killed has left the lock file behind, the date of its last renewal.
  std::optional<int64_t> left_behind_at() const { return left_behind_at_; }
  // Releases the lock and removes its file.
  void release();

 private:
  Result<bool> replace(const String& image, const Result<Fd>& old_file,
                       const std::optional<Claim>& expected);

  String path_;
  Fd file_;
  uint64_t nonce_ = 0;
  int64_t taken_at_ = 0;
  std::optional<int64_t> left_behind_at_;
};

}  // namespace cr

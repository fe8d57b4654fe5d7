// ImageLock keeps two jobs from writing one image. The lock is on a sidecar file, because each save
// may replace the image's inode.
#pragma once

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/sys/file.h"

namespace cr {

class ImageLock {
 public:
  // The error's code is EWOULDBLOCK if a running job holds the lock. Any other error means that no
  // image can be written there.
  static Result<ImageLock> take(const String& image);

  ImageLock() = default;
  ImageLock(ImageLock&&) = default;
  ImageLock& operator=(ImageLock&&) = default;
  ~ImageLock() { release(); }

  int fd() const { return file_.get(); }
  // Whether the lock file was left behind by a job that was killed.
  bool was_left_behind() const { return was_left_behind_; }
  // Releases the lock and removes its file.
  void release();

 private:
  String path_;
  Fd file_;
  bool was_left_behind_ = false;
};

}  // namespace cr

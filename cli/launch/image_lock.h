// Keeps two jobs from writing one image. The lock is on a file beside it, since each save may
// replace the image's inode.
#pragma once

#include "ckpt/image/companions.h"
#include "ckpt/sys/file.h"

namespace cr {

class ImageLock {
 public:
  // The error's code is EWOULDBLOCK if a running job holds it. Any other means that no image can be
  // written there.
  static Result<ImageLock> take(const String& image);

  ImageLock() = default;
  ImageLock(ImageLock&&) = default;
  ImageLock& operator=(ImageLock&&) = default;
  ~ImageLock() { release(); }

  int fd() const { return file_.get(); }
  // By a job that was killed.
  bool was_left_behind() const { return was_left_behind_; }
  // Removes the file too.
  void release();

 private:
  String path_;
  Fd file_;
  bool was_left_behind_ = false;
};

}  // namespace cr

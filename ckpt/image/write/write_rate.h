// WriteRate tells whether a save writes to its disk faster than its CPUs could run zstd. Such a
// save ends sooner if it leaves data uncompressed that is slow to compress.
#pragma once

#include "ckpt/sys/clock.h"

namespace cr::storage {

struct WriteRate {
  // Begins to measure a pass that writes up to `bytes` to `fd`.
  static WriteRate start(int fd, uint64_t bytes);

  // A pass that compresses writes fewer bytes, so once the answer is no, it tends to stay no.
  bool outruns_zstd(uint64_t bytes_written, int64_t now) const;

  bool may_skip_zstd = false;
  int64_t start_time = 0;
  unsigned cpus = 1;
};

}  // namespace cr::storage

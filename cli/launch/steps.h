// What the lines of one scheduler job have done with an image, so that a requeued script does not
// do it again. It is kept in a small file beside the image, under the image's lock.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

class StepLog {
 public:
  static constexpr Text kFinished = "finished";
  static constexpr Text kStartedFresh = "started-fresh";

  explicit StepLog(const JobContext& context);

  const String& path() const { return path_; }
  // Outside a scheduler nothing is kept.
  bool has(Text event) const;
  Status add(Text event) const;

 private:
  String line_for(Text event) const;

  String path_;
  String job_;
  uint64_t command_hash_;
};

}  // namespace cr

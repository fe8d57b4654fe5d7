// What HTCondor tells a job of how it was submitted.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

class CondorJob {
 public:
  // Outside HTCondor it has no attributes.
  explicit CondorJob(Environment environment);

  String attribute(Text name) const;  // Without quotes.

  // Whether an exit after a checkpoint makes HTCondor keep the image and start the job again.
  bool restarts_after_checkpoint() const;

  // HTCondor drops, without a word, an image that the submit file does not provide for. The job
  // would then start over.
  void warn_of_lost_images(const JobContext& context) const;

 private:
  bool omits(Text list_name, Text image) const;

  String sandbox_;
  String description_;  // Lines of `Name = value`.
};

}  // namespace cr

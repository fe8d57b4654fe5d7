// CondorJob reads HTCondor's job ad, which tells how the job was submitted.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

class CondorJob {
 public:
  // Outside HTCondor, every attribute is empty.
  explicit CondorJob(Environment environment);

  String attribute(Text name) const;  // Without quotes.

  // Whether an exit after a checkpoint makes HTCondor keep the image and start the job again. Under
  // HTCondor, this is assumed if the job ad is missing or incomplete.
  bool restarts_after_checkpoint() const;

  // Warns if the submit file does not provide for transferring the image. HTCondor would silently
  // drop the image, and the job would start over.
  void warn_of_lost_images(const JobContext& context) const;

 private:
  bool omits(Text list_name, Text image) const;

  String sandbox_;
  String description_;  // Lines of `Name = value`.
};

}  // namespace cr

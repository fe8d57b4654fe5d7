// Works out the state of one job from its record, its lock and the header of its image.
#pragma once

#include "cli/jobs/job_record.h"

namespace cr {

// What a search has found of one job.
struct JobTraces {
  String image;  // The path, whether or not there is such a file.
  std::optional<JobRecord> record;
  bool has_image = false;
  bool has_lock = false;
  bool is_named = false;  // The user has named the image, or it has files of ckpt's beside it.
};

struct LastCheckpoint {
  int64_t time = 0;  // CLOCK_REALTIME.
  uint64_t size = 0;
};

struct JobStatus {
  String image;
  // Brought up to date. If the job has no record, this is made from its image and its lock.
  JobRecord record;
  std::optional<LastCheckpoint> checkpoint;
  // Whether any of the job's images exists, sound or not.
  bool has_image = false;
};

// Returns nothing for a file that only has a name like an image's.
std::optional<JobStatus> find_status(JobTraces traces);

// The checksum in the image's header, or 0 if there is no sound header.
uint64_t header_checksum_of(const String& image);

}  // namespace cr

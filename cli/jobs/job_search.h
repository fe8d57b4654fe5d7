// Finds the jobs in the directories and images that the user names.
#pragma once

#include <string>
#include <vector>

#include "cli/jobs/job_status.h"

namespace cr {

struct FoundJobs {
  // In the order of their images' names, with numbers in their own order.
  Vector<JobStatus> jobs;
  // The names of images that are gone, and of which only displaced files or a step log remain.
  Vector<String> former_images;
  Vector<String> records_directories;  // Those of the directories that were searched.
  // False if something could not be read. That has been reported.
  bool is_complete = true;
};

enum class SearchDepth : uint8_t { kDirectory, kTree };

// No paths mean the current directory. The search of a tree skips hidden directories and symbolic
// links to directories.
FoundJobs find_jobs(const std::vector<std::string>& paths, SearchDepth depth = SearchDepth::kTree);

}  // namespace cr

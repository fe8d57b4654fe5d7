// Takes back all that a job has done to files since its start, which needs no image. The journal
// goes back that far in a trial, and in any job before its first checkpoint.
#pragma once

#include "ckpt/job/context.h"
#include "ckpt/journal/epoch.h"

namespace cr {

struct ChangedFile {
  Text change;  // "created", "changed" or "deleted".
  String path;
};

struct PutBack {
  Vector<ChangedFile> files;   // Sorted by path.
  Vector<String> problems;     // Why some files are not as they were.
  bool is_unfinished = false;  // The undo has failed midway, so the journal still holds old data.
  String displaced_to;         // If not empty, where the trial's versions of the changed files are.
};

std::optional<journal::Epoch> find_first_epoch(const String& image);

// `context` is that of the job's start. The job must have ended.
PutBack put_files_back(JobContext context);

}  // namespace cr

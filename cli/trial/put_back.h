// Takes back all that the job of a trial has done to files. A trial's journal goes back to the
// job's start, so this needs no image.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

struct ChangedFile {
  Text change;  // "created", "changed" or "deleted".
  String path;
};

struct PutBack {
  Vector<ChangedFile> files;   // Sorted by path. Those in the trial's own directory are left out.
  Vector<String> problems;     // Why some files are not as they were.
  bool is_unfinished = false;  // The undo has failed midway, so the journal still holds old data.
  String displaced_to;         // If not empty, where the trial's versions of the changed files are.
};

// `context` is that of the job's start, with the trial's image. The job must have ended.
PutBack put_files_back(JobContext context);

}  // namespace cr

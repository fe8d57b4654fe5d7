// Applies the patterns of --own and --shared to paths, and recognises ckpt's own files.
#pragma once

#include "ckpt/job/context.h"
#include "ckpt/state/paths/glob.h"

namespace cr {

class Ownership {
 public:
  struct Entry {
    String path;
    FileStatus status{};
  };

  // `own` holds the --own patterns, which may be those of an earlier run. The --shared patterns
  // come from `context`. `other_image` is a second image whose files count as ckpt's.
  Ownership(const JobContext& context, std::span<const String> own, Text other_image = {});

  // Whether the path can never be the job's own, because --shared covers it or it is a file of
  // ckpt's.
  bool excludes(Text path) const;
  // Whether an --own pattern covers the path, and the path is not excluded.
  bool names(Text path) const;
  // Whether an --own pattern is exactly this path, rather than a wildcard or a parent directory.
  bool names_exactly(Text path) const;
  // Returns everything that --own covers and that is not excluded, sorted by path. Sets
  // `list_error` if some path could not be examined.
  Vector<Entry> list_named(Status& list_error) const;

 private:
  bool is_ckpt_file(Text path) const;

  Vector<Glob> own_;
  Vector<Glob> shared_;
  Vector<String> images_;
};

// Returns the directory in which a restart keeps the data that it removes from the job's files.
String displaced_directory(const String& image);

}  // namespace cr

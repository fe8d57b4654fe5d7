// What --own and --shared say of a path.
#pragma once

#include "ckpt/job/context.h"
#include "ckpt/state/files/glob.h"

namespace cr {

class Ownership {
 public:
  struct Entry {
    String path;
    FileStatus status{};
  };

  // `own` may be an earlier run's. The rest comes from the context.
  Ownership(const JobContext& context, std::span<const String> own, Text other_image = {});

  // Whether the path is never the job's own: --shared covers it, or it is one of ckpt's files.
  bool excludes(Text path) const;
  bool names(Text path) const;
  // Whether an --own names the file itself, and not by a wildcard or by its directory.
  bool spells(Text path) const;
  // Everything that --own covers and that is not excluded, in order of path.
  // `trouble` is set if some of it could not be seen.
  Vector<Entry> list_named(Status& trouble) const;

 private:
  bool is_ckpts(Text path) const;

  Vector<Glob> own_;
  Vector<Glob> shared_;
  Vector<String> images_;
};

// Where what a restart displaces is kept.
String displaced_directory(const JobContext& context);

}  // namespace cr

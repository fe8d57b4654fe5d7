// Shell-style path patterns, as used by --own and --shared.
#pragma once

#include "ckpt/base/function_ref.h"
#include "ckpt/sys/file.h"

namespace cr {

// Matches one file name against a pattern with *, ?, [a-z], [!a-z] and backslash escapes. As in a
// shell, a wildcard does not match a leading dot.
bool matches_name(Text pattern, Text name);

// A pattern for whole paths. "**" stands for any number of directories, and a pattern that matches
// a directory covers everything below it.
class Glob {
 public:
  struct Visitor {
    FunctionRef<void(const String& path, const FileStatus& status)> found;
    // Called for a path that may exist but cannot be examined or listed.
    FunctionRef<void(const String& path, const Error& error)> unreadable;
  };

  // A relative pattern is resolved against `directory`.
  Glob(Text pattern, Text directory);

  // `path` must be absolute and free of symbolic links.
  bool covers(Text path) const { return covers(encoded_, path); }
  // Whether the pattern has no wildcard and is exactly `path`.
  bool names_exactly(Text path) const { return parts_.empty() && path == base_; }
  // The pattern as one string: the path before the first wildcard, followed by a null byte and the
  // rest of the pattern if there is any.
  const String& encoded() const { return encoded_; }
  // Matches against the result of encoded(). Allocates nothing.
  static bool covers(Text encoded, Text path);
  // Visits every path that the pattern covers, some of them twice. The status is that of lstat().
  void visit_all(Visitor visit) const;

 private:
  void visit_from(size_t part, const String& path, Visitor visit) const;

  String base_;           // The resolved path before the first wildcard.
  Vector<String> parts_;  // The path components from the first wildcard on.
  String encoded_;
};

}  // namespace cr

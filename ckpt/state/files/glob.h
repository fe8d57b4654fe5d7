// The patterns of --own and --shared.
#pragma once

#include "ckpt/sys/file.h"
#include "ckpt/sys/function_ref.h"

namespace cr {

// One name against *, ?, [a-z], [!a-z] and backslashes. As in a shell, a leading dot must be
// spelled.
bool matches_name(Text pattern, Text name);

// A pattern for whole paths. "**" stands for any number of directories, and a pattern that matches
// a directory covers everything below it.
class Glob {
 public:
  struct Visitor {
    FunctionRef<void(const String& path, const FileStatus& status)> found;
    // For a path that exists, or may, but that cannot be examined or listed.
    FunctionRef<void(const String& path, const Error& error)> unreadable;
  };

  // A relative pattern starts in `directory`.
  Glob(Text pattern, Text directory);

  // `path` is absolute and free of symbolic links.
  bool covers(Text path) const { return covers(encoded_, path); }
  // Whether the pattern has no wildcard, and names `path` itself.
  bool spells(Text path) const { return parts_.empty() && path == base_; }
  // The start of the pattern up to its first wildcard, then a null and the rest if there is one.
  const String& encoded() const { return encoded_; }
  // Needs no allocator.
  static bool covers(Text encoded, Text path);
  // Visits what is covered, some of it twice. The status is that of a symbolic link itself.
  void visit_all(Visitor visit) const;

 private:
  void visit_from(size_t part, const String& path, Visitor visit) const;

  String base_;           // The start of the pattern, up to its first wildcard, resolved.
  Vector<String> parts_;  // The rest.
  String encoded_;
};

}  // namespace cr

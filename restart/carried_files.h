// The program and its libraries travel in the image. Where the file on disk is still the same,
// mapping it is quicker than unpacking the copy, shares its pages with other processes, and keeps
// its name in /proc for debuggers.
#pragma once

#include "ckpt/state/restoration.h"
#include "restart/window.h"

namespace cr {

// A carried content that has been found to equal its part of this file on disk.
struct UnchangedFile {
  ContentId content = kNoContent;
  uint64_t device = 0;
  uint64_t inode = 0;
  int64_t changed_at = 0;

  bool operator==(const UnchangedFile&) const = default;

  template <class V>
  void fields(V& v) {
    v(1, "content", content);
    v(2, "device", device);
    v(3, "inode", inode);
    v(4, "changed_at", changed_at);
  }
};

bool may_be_on_disk(const Mapping& mapping);

class CarriedFiles {
 public:
  CarriedFiles(const Restoration& restoration, const Process& process)
      : restoration_(restoration), process_(process) {}

  // Spares comparing and checking what the restoration's scout has.
  void await_scout();

  bool is_unchanged(const Mapping& mapping);
  // `address` is free. If this returns false, the caller maps over whatever is left there.
  bool map_if_unchanged(const Mapping& mapping, uint64_t address);
  // The image's copies of those files are never unpacked, so this checks them.
  Result<Vector<UnchangedFile>> verify_copies();
  void warn_if_libc_differs() const;

  // For data that is at `address` as anonymous memory because it differed from its file: lays it
  // over the file, if that is there, so that unchanged pages follow the file as before.
  bool lay_over_file(const Mapping& mapping, uint64_t address, Window& window);

 private:
  void open(const String& name);
  bool covers(const Mapping& mapping) const;
  bool is_code(const Mapping& mapping) const;

  const Restoration& restoration_;
  const Process& process_;
  Vector<UnchangedFile> scouted_;  // In the order of contents.
  Vector<UnchangedFile> compared_;
  String other_libc_;
  String name_;
  Fd file_;
  FileStatus status_{};
};

// The scout's part, for the process at the other end.
void scout_files(const Restoration& restoration, const Process& process, const Channel& host);

// The path of the process's program, if the file there is still that program; otherwise empty.
String find_unchanged_program(const Restoration& restoration, const Process& process);

}  // namespace cr

// The program and its libraries travel in the image. Where the file on disk is still the same,
// mapping it is quicker than unpacking the copy, shares its pages with other processes, and keeps
// its name in /proc for debuggers.
#pragma once

#include "ckpt/state/restoration.h"
#include "restart/window.h"

namespace cr {

class CarriedFiles {
 public:
  CarriedFiles(const Restoration& restoration, const Process& process)
      : restoration_(restoration), process_(process) {}

  bool is_unchanged(const Mapping& mapping);
  // `address` is free. If this returns false, the caller maps over whatever is left there.
  bool map_if_unchanged(const Mapping& mapping, uint64_t address);
  // The image's copies of those files are never unpacked, so this checks them.
  Result<Vector<UnchangedFile>> verify_copies();
  void warn_if_libc_differs() const;

  // For data that the job had changed, and that is now at `address` as anonymous memory: lays it
  // over its file, if that is there, so that discarding a page uncovers the file's as before.
  bool lay_over_file(const Mapping& mapping, uint64_t address, Window& window);

 private:
  void open(const String& name);
  bool covers(const Mapping& mapping) const;
  bool is_code(const Mapping& mapping) const;

  const Restoration& restoration_;
  const Process& process_;
  Vector<UnchangedFile> compared_;
  String other_libc_;
  String name_;
  Fd file_;
  FileStatus status_{};
};

// Does that work ahead, for the process that will stage the memory.
Result<Vector<UnchangedFile>> find_unchanged_files(const Restoration& restoration,
                                                   const Process& process);

// The path of the process's program, if the file there is still that program; otherwise empty.
String find_unchanged_program(const Restoration& restoration, const Process& process);

}  // namespace cr

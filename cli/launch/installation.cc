#include "cli/launch/installation.h"

#include <unistd.h>

#include <cstdlib>

#include "ckpt/sys/file.h"
#include "cli/launch/hash.h"

namespace cr {
namespace {

// The dynamic linker splits LD_PRELOAD at spaces and colons, expands dollar signs, and has no way
// to escape them.
bool can_be_preloaded(Text path) { return path.find_first_of(" :$") == Text::npos; }

// The directory must be private, because anyone who could change the link in it could run code in
// the job.
bool make_private_directory(const String& path) {
  mkdir(path.c_str(), 0700);
  const Result<FileStatus> status = status_of(path, AT_SYMLINK_NOFOLLOW);
  return status.ok() && S_ISDIR(status->st_mode) && status->st_uid == geteuid() &&
         (status->st_mode & 022) == 0;
}

// Returns a path to `library` that LD_PRELOAD can hold, through a symbolic link to its directory.
// The link is never removed, because the job needs it at every exec.
Result<String> plain_link_to(const String& library) {
  const char* home = std::getenv("HOME");
  for (const String& directory :
       {cat(home != nullptr ? home : "", "/.ckpt"), cat("/tmp/ckpt-", geteuid())}) {
    if (!directory.starts_with('/') || !can_be_preloaded(directory)) continue;
    if (!make_private_directory(directory)) continue;
    const String target(directory_name(library));
    const String link = cat(directory, "/lib.", Hex{hash_of(target)});
    if (symlink(target.c_str(), link.c_str()) == 0 || read_link(link).value_or({}) == target) {
      return cat(link, '/', base_name(library));
    }
  }
  return failure("LD_PRELOAD cannot name ", quote(library),
                 "; move ckpt to a path without spaces, colons or dollar signs");
}

}  // namespace

Result<String> installed_file(Text relative) {
  CR_ASSIGN(const String command, read_link("/proc/self/exe"));
  String path = cat(directory_name(directory_name(command)), '/', relative);
  if (access(path.c_str(), R_OK) == 0) return path;
  return failure("cannot read ", quote(path), "; keep the installed bin, lib and include together");
}

Result<String> preloadable_runtime() {
  CR_ASSIGN(const String library, installed_file("lib/libckpt.so"));
  return can_be_preloaded(library) ? library : plain_link_to(library);
}

}  // namespace cr

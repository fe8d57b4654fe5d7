#include "ckpt/sys/strict_lookups.h"

#include <cerrno>
#include <utility>

#include "ckpt/sys/log.h"

namespace cr {
namespace {

bool is_strict = false;

}  // namespace

StrictLookups::StrictLookups() : was_strict_(std::exchange(is_strict, true)) {}
StrictLookups::~StrictLookups() { is_strict = was_strict_; }

void StrictLookups::note_failure(long result, Text path) {
  // These errors describe the path itself, and would be the same at the next attempt.
  for (const int lasting : {ENOENT, ENOTDIR, EACCES, EPERM, ELOOP, ENAMETOOLONG}) {
    if (result == -lasting) return;
  }
  if (!is_strict) return;
  Error error = system_failure(result, "cannot examine ", quote(path));
  error.message += "; resume the job again when its file system works";
  exit_with(error);
}

}  // namespace cr

// The job's $TMPDIR may be a symbolic link that ckpt has made, as
// ckpt/state/paths/moved_directories.h explains. Calls that would act on the link itself are
// redirected to the directory, so that the job can stat, remove and rename its $TMPDIR.
#pragma once

#include <cstring>

#include "ckpt/journal/log.h"
#include "ckpt/state/paths/moved_directories.h"

namespace cr {

// Not inlined, so that calls on other paths do not pay for its buffers on the stack.
template <class Call>
[[gnu::noinline]] int call_on_link_target(const char* path, Call call) {
  Text link = path;
  while (link.ends_with('/')) link.remove_suffix(1);
  if (!link.ends_with(kTemporaryLinkSuffix)) return call(path);
  StackText<64> name;
  journal::PathText target;
  target.add_from([&](char* room, size_t size) {
    return sys(SYS_readlinkat, AT_FDCWD, name.add(link).c_str(), room, size);
  });
  if (!target.text().ends_with(kLinkTargetSuffix)) return call(path);
  return call(target.shorten(target.text().size() - kLinkTargetSuffix.size()).c_str());
}

// Makes `call` with `path`, or with the link's target if `path` is the $TMPDIR link.
template <class Call>
int resolving_tmpdir_link(const char* path, Call call) {
  // Keeps the compiler from removing the null check. libc declares these paths non-null, but
  // programs pass null and expect EFAULT.
  asm("" : "+r"(path));
  const bool may_be_link =
      path != nullptr && path[0] == '/' &&
      std::strncmp(path, kTemporaryLinkPrefix.data(), kTemporaryLinkPrefix.size()) == 0;
  return may_be_link ? call_on_link_target(path, call) : call(path);
}

// For mkdir(), which `mkdir -p` calls with the last part of the path, after a chdir().
template <class Call>
int resolving_tmpdir_link_here(const char* path, Call call) {
  asm("" : "+r"(path));
  const Text prefix = base_name(kTemporaryLinkPrefix);
  const bool may_be_link = path != nullptr && std::strncmp(path, prefix.data(), prefix.size()) == 0;
  return may_be_link ? call_on_link_target(path, call) : resolving_tmpdir_link(path, call);
}

}  // namespace cr

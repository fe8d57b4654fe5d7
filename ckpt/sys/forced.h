// Switches that let tests force the fallbacks and failures which ckpt would not meet on this host,
// as in CKPT_FORCE=no-pagemap-scan,no-userns. The switches hold for one run, and are not saved in
// images.
#pragma once

#include <algorithm>

#include "ckpt/base/containers.h"

namespace cr {

// A name that starts with "no-" acts as if the kernel, glibc or the file system lacked that
// feature.
inline constexpr Text kForcedSwitches[] = {
    // Writing and reading images.
    "direct-io", "direct-io-refused", "early-progress", "fast-disk", "frequent-syncs",
    "large-blocks", "no-avx2", "no-direct-io", "no-directory-sync", "no-fallocate", "no-huge-pages",
    "no-prefault", "no-sync-file-range", "no-worker-threads", "sync-fails",
    // Files and the journal.
    "another-boot", "few-temporary-bytes", "new-dprintf", "no-links", "no-shared-mappings",
    "no-flock", "no-stdio-hooks", "no-tmpfile", "no-xattr", "remote-files", "small-journal",
    // Capturing a job.
    "no-barrier-list", "no-children-file", "no-close-range", "no-filter-count", "no-fork",
    "no-queue-guard", "no-headroom", "no-kcmp", "no-merged-libc", "no-pagemap-scan", "no-pidfd",
    "no-guard-report", "no-tid-address", "other-pthread-layout", "small-xsave-area", "rdma-present",
    "store-descriptors",
    // Sockets, events and IPC objects.
    "no-buffer-lock", "no-eventfd-mode", "no-inotify-next", "no-ipc-next-id", "no-large-buffers",
    "no-msg-copy", "no-scm-count", "no-timer-ids", "no-timerfd-ticks", "no-unix-diag",
    // Restarting.
    "child-cannot-resume", "convert-vector-state", "foreign-vdso", "no-files-on-disk",
    "no-guard-pages", "no-mm-map", "little-memory", "no-own-id-limit", "no-program-restorer",
    "no-clone-pidfd", "no-ptrace", "no-set-tid", "no-timens", "no-userns", "other-numa-nodes",
    // Jobs that span nodes.
    "always-drain"};

// Returns the size of the table if there is no such switch.
constexpr size_t index_of_switch(Text name) {
  return std::ranges::find(kForcedSwitches, name) - kForcedSwitches;
}

// One of the switches. A name that is not in the table does not compile.
struct ForcedSwitch {
  consteval ForcedSwitch(const char* name) : index(index_of_switch(name)) {
    if (index == std::size(kForcedSwitches)) __builtin_unreachable();
  }
  size_t index;
};

// Sets exactly the named switches. Parsing the job's options has refused any unknown name.
void set_forced(Text comma_separated_names);
bool forced(ForcedSwitch which);

}  // namespace cr

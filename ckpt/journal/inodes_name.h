// Names the file in which a restart keeps the inode numbers of the files that it has recreated.
#pragma once

#include "ckpt/journal/epoch.h"

namespace cr::journal {

// The numbers hold only for one log. The resumed job begins another log in the same directory, so
// the name includes the time at which the log began.
inline String inodes_name_of(const Epoch& epoch) {
  return cat(kInodesName, '-', epoch.header().facts.started);
}

}  // namespace cr::journal

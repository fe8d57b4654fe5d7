// Resets the runtime in the child of a fork(). Another thread of the parent may have been anywhere
// in a checkpoint, or have held any of the runtime's locks.
#pragma once

namespace cr {

// Does nothing if it has run in this process already. A variable that only has to be zeroed needs
// no code in this function; declare it CR_CLEARED_IN_CHILD instead.
void reset_after_fork();

}  // namespace cr

// The handler of the control signal, through which every checkpoint begins.
#pragma once

namespace cr {

// Installs the handler, and chains to one that glibc has put in its place. glibc does so when it
// makes its first thread, so whatever may have made one calls this afterwards. Cheap if all is
// well.
void claim_control_signal();

}  // namespace cr

// How libckpt.so starts: by a constructor, which the linker's -z initfirst puts before all others.
#include "runtime/startup/start.h"

namespace cr {

__attribute__((constructor)) static void start_as_library(int argc, char** argv,
                                                          char** environment) {
  start_runtime(RuntimeForm::kLibrary, argc, argv, environment);
}

}  // namespace cr

// Condor's variable condor_compress_ckpt, which turns compression on or off.
#include <ckpt/condor.h>

#include "runtime/api/api.h"

// Weak, because old programs may define the variable where they meant to declare it.
[[gnu::weak, gnu::visibility("default")]] int condor_compress_ckpt = -1;

namespace {

// Runs before every checkpoint, because a restart replaces the settings.
void apply_compression(void* /*data*/) {
  if (condor_compress_ckpt < 0) return;
  ckpt_set_option("compression", condor_compress_ckpt != 0 ? "auto" : "none");
}

[[gnu::constructor]] void watch_compression() {
  ckpt_add_hooks(apply_compression, nullptr, nullptr);
}

}  // namespace

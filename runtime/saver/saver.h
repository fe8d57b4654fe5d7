// The saver is the process that directs one checkpoint. It shares the leader's memory but has its
// own descriptors, limits and signals, so that nothing it opens or closes affects the job, and a
// file size limit or a crash ends only the saver. It drives a Save through its phases.
#pragma once

#include "runtime/saver/save.h"

namespace cr {

// The exit statuses of a background writer, beside 0.
inline constexpr int kWriterFailed = 1;  // The writer has reported the failure itself.
// The memory fork lacked some mappings, so the save must be repeated with their flags read during
// the pause. See DeferredFlags::complete().
inline constexpr int kWriterNeedsFlags = 2;
// As kWriterFailed, and the sync has found that data which the job wrote is lost. The journal has
// no record of that, so the leader must remember it.
inline constexpr int kWriterLostData = 3;

// The saver's entry point for clone(). `args` points to a SaverArgs.
int run_saver(void* args);

}  // namespace cr

/* Checkpoint and restart for a running program. Link with -lckpt, or build with `ckpt compile`. */
#ifndef CKPT_H
#define CKPT_H

#include <stddef.h> /* NOLINT(modernize-deprecated-headers): this is a C header. */

#ifdef __cplusplus
extern "C" {
#endif

enum { CKPT_FAILED = -1, CKPT_SAVED = 0, CKPT_RESUMED = 1 };

/* Saves the job and goes on. Returns CKPT_SAVED once the image is on disk, and CKPT_RESUMED in a
 * job restarted from that image. After CKPT_FAILED the previous image is whole. */
int ckpt(void);

/* Saves the job and exits with status 85. Returns only CKPT_RESUMED or CKPT_FAILED. */
int ckpt_and_exit(void);

/* Sends later checkpoints to `path`, taken from the current directory. Returns 0 or CKPT_FAILED. */
int ckpt_set_image(const char* path);

/* Holds checkpoints off. The calls nest, and a request that arrives meanwhile is served by the last
 * ckpt_enable(). */
void ckpt_disable(void);
void ckpt_enable(void);

/* Adds functions to call around every checkpoint; either may be null. `after` hooks run in the
 * reverse order of `before` hooks. For a checkpoint that the program did not call for, they run in
 * a signal handler. Returns 0 or CKPT_FAILED. */
int ckpt_add_hooks(void (*before)(void*), void (*after)(int outcome, void*), void* data);

/* Marks scratch memory, which is not saved and is zero after a restart, or takes the mark away.
 * Take it away before freeing the memory. Both return 0 or CKPT_FAILED. */
int ckpt_exclude(void* start, size_t size);
int ckpt_include(void* start, size_t size);

/* How many times this job has been resumed. */
unsigned ckpt_restart_count(void);

/* Why the last call or checkpoint failed; empty if none has. */
const char* ckpt_last_error(void);

#ifdef __cplusplus
}
#endif

#endif

/* The rest of Condor's checkpoint library. Link with -lckpt_condor -lckpt, or build with
 * `ckpt compile`. */
#ifndef CKPT_CONDOR_H
#define CKPT_CONDOR_H

#include <ckpt.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Names the image that ckpt() and ckpt_and_exit() write and that restart() reads. */
void init_image_with_file_name(const char* path);

/* The same for an open file, which is then used by its name. A descriptor that is open for writing
 * is pointed at /dev/null, since every checkpoint replaces the file. restart() can also read from a
 * pipe, a socket or a deleted file; checkpoints cannot go to one. */
void init_image_with_file_descriptor(int fd);

/* Resumes the job in the image in place of this one. Does not return: if the image is refused, the
 * program exits with status 125. */
void restart(void);

/* As ckpt_disable() and ckpt_enable(). */
void _condor_ckpt_disable(void);
void _condor_ckpt_enable(void);

/* Accepts any setting and returns 1. ckpt has none of Condor's warnings. */
int _condor_warning_config(const char* kind, const char* mode);

/* 1 compresses later images and 0 does not. It starts as -1, which leaves the choice to
 * CKPT_COMPRESSION. */
extern int condor_compress_ckpt;

#ifdef __cplusplus
}
#endif

#endif

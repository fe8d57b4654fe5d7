/* What a generated job and the checks in tests/checks agree on. */
#pragma once

/* All of the job's own mappings lie in here. */
#define GENERATED_AREA 0x200000000000UL
#define GENERATED_AREA_SIZE (4UL << 30)

/* A thread that has nothing to do reads one byte to this address, in the area's first page. That
 * tells the job's own system calls from those of ckpt's runtime. */
#define IDLE_BUFFER GENERATED_AREA

/* Each is one byte on the job's stdin, and comes back on its stdout when it has been done. */
enum Command {
  COMMAND_PING = 'p',
  COMMAND_CHANGE = 'c', /* Take more random steps. */
  COMMAND_DRAIN = 'd',  /* Read all that is queued, and check it. */
};

/* The job's exit status when one of its processes is gone. It exits with 1 for wrong data. */
enum { EXIT_LOST_PROCESS = 3 };

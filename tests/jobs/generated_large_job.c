/* The same as generated_job.c, with a large, lightly used static array next to large initialised
 * data. After a restart the kernel may merge the two mappings. */
#define INITIALISED_ARRAY_SIZE (4 << 20)
#define STATIC_ARRAY_SIZE (1100 << 20)
#include "generated/main.h"

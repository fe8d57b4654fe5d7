/* The same as generated_job.c, with a large static array that is lightly used. */
#define STATIC_ARRAY_SIZE (1100 << 20)
#include "generated/main.h"

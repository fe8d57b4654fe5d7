/* A job that is made up from a seed. */
#include "generated/main.h"

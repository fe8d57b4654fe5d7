/* For scenarios that need something of the kernel which not every host has. */
#pragma once

#include "scenario.h"

/* Has the test skipped unless the host is `able`. It must precede declare_ready(). */
static inline void require_of_host(bool able) {
  if (able) return;
  EXPECT(make_mark("lacking"));
  declare_ready();
  _exit(0);
}

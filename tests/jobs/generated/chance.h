/* The random numbers of a generated job. They depend on its seed alone. */
#pragma once

#include "../scenario.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define ANY(array) ((array)[below(COUNT(array))])

static uint64_t chance_state;

static inline unsigned below(size_t limit) {
  uint64_t mixed = chance_state += 0x9e3779b97f4a7c15U;
  mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9U;
  mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebU;
  return (unsigned)((mixed >> 32) % limit);
}

static inline bool one_in(unsigned cases) { return below(cases) == 0; }

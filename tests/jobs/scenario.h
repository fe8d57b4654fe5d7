/* A test job is a list of scenarios. Each sets up some state, waits to be checkpointed, and checks
 * the state. The program runs the one that its argument names, or lists them all. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct Scenario {
  const char* name;
  void (*run)(void);
};

#define SCENARIO(function) \
  { #function, function }

#define EXPECT(condition) ((condition) ? (void)0 : scenario_failed(__FILE__, __LINE__, #condition))

__attribute__((noreturn)) static inline void scenario_failed(const char* file, int line,
                                                             const char* condition) {
  dprintf(STDERR_FILENO, "%s:%d: expected %s (errno %d)\n", file, line, condition, errno);
  _exit(1);
}

/* The job and its test signal each other with empty directories, which take no descriptor to make.
 */
static char scenario_home[2048];

static inline bool make_mark(const char* name) {
  char path[sizeof scenario_home + 64];
  snprintf(path, sizeof path, "%s/%s", scenario_home, name);
  return mkdir(path, 0777) == 0;
}

static inline bool has_mark(const char* name) {
  char path[sizeof scenario_home + 64];
  snprintf(path, sizeof path, "%s/%s", scenario_home, name);
  return access(path, F_OK) == 0;
}

/* Lets the test begin its checkpoints. */
static inline void declare_ready(void) { EXPECT(make_mark("ready")); }

/* True once the test has finished with them. */
static inline bool may_proceed(void) { return has_mark("proceed"); }

static inline void await_checkpoints(void) {
  declare_ready();
  while (!may_proceed()) usleep(1000);
}

/* Bytes that do not compress, depend on `seed`, and are never zero. */
static inline uint8_t pattern_byte(size_t index, unsigned seed) {
  uint64_t mixed = (index + 1) * 0x9e3779b97f4a7c15U + seed * 0xd1b54a32d192ed03U;
  mixed = (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9U;
  return (uint8_t)((mixed >> 40) % 255 + 1);
}

static inline void write_pattern(void* memory, size_t size, unsigned seed) {
  for (size_t i = 0; i < size; i++) ((volatile uint8_t*)memory)[i] = pattern_byte(i, seed);
}

static inline bool has_pattern(const void* memory, size_t size, unsigned seed) {
  for (size_t i = 0; i < size; i++) {
    if (((const volatile uint8_t*)memory)[i] != pattern_byte(i, seed)) return false;
  }
  return true;
}

static inline int run_scenario(int argc, char** argv, const struct Scenario* scenarios,
                               size_t count) {
  EXPECT(getcwd(scenario_home, sizeof scenario_home) != NULL);
  for (size_t i = 0; i < count; i++) {
    if (argc < 2) {
      puts(scenarios[i].name);
    } else if (strcmp(argv[1], scenarios[i].name) == 0) {
      const bool first_start = make_mark("started"); /* A job that starts over fails here. */
      EXPECT(first_start);
      scenarios[i].run();
      EXPECT(make_mark("passed"));
      return 0;
    }
  }
  return argc < 2 ? 0 : 2;
}

#define RUN_SCENARIOS(...)                                                            \
  int main(int argc, char** argv) {                                                   \
    static const struct Scenario scenarios[] = {__VA_ARGS__};                         \
    return run_scenario(argc, argv, scenarios, sizeof scenarios / sizeof *scenarios); \
  }

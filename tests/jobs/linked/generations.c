/* Condor's users saw this program crash on some restarts. It checkpoints and exits for ever, and at
 * each restart uses more stack and heap than it had, checks its memory, and prints how it is doing.
 */
#include <ckpt.h>
#include <dirent.h>
#include <fcntl.h>

#include "../scenario.h"

static void use_stack(int depth) { /* NOLINT(misc-no-recursion) */
  char frame[8000];
  write_pattern(frame, 16, depth);
  if (depth > 0) use_stack(depth - 1);
  EXPECT(has_pattern(frame, 16, depth));
}

static void use_heap(void) {
  void* blocks[40];
  for (int i = 0; i < 40; i++) write_pattern(blocks[i] = malloc(30000), 16, i);
  for (int i = 40; i-- > 0;) free(blocks[i]);
}

static void print_footprint(unsigned count) {
  unsigned long mappings = 0;
  unsigned long bytes = 0;
  unsigned long descriptors = 0;
  char line[1024];
  FILE* maps = fopen("/proc/self/maps", "r");
  for (; fgets(line, sizeof line, maps) != NULL; mappings++) {
    char* rest = NULL;
    const unsigned long start = strtoul(line, &rest, 16);
    bytes += strtoul(rest + 1, NULL, 16) - start;
  }
  fclose(maps);
  DIR* table = opendir("/proc/self/fd");
  while (readdir(table) != NULL) descriptors++;
  closedir(table);
  printf("%u %lu %lu %lu\n", count, mappings, bytes, descriptors);
  fflush(stdout);
}

int main(void) {
  char* kept = malloc(100000);
  write_pattern(kept, 100000, 1);
  for (unsigned count = 1;; count++) {
    EXPECT(ckpt_and_exit() == CKPT_RESUMED);
    EXPECT(ckpt_restart_count() == count && has_pattern(kept, 100000, 1));
    use_stack(300);
    use_heap();
    print_footprint(count);
  }
}

/* Rewrites part of its heap and logs a line each time the test makes the mark "change". At the end
 * it checks every page, so a restart that mixes two generations fails. */
#include <fcntl.h>

#include "scenario.h"

enum { kWordsPerPage = 512, kPagesPerMiB = 256 };

static uint64_t word_of(size_t index, unsigned round) {
  uint64_t mixed = (index + 1) * 0x9e3779b97f4a7c15U + round * 0xd1b54a32d192ed03U;
  mixed = (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9U;
  return mixed ^ mixed >> 32;
}

static void write_page(uint64_t* heap, size_t page, unsigned round) {
  for (size_t i = page * kWordsPerPage; i < (page + 1) * kWordsPerPage; i++) {
    heap[i] = word_of(i, round);
  }
}

static void churn(size_t pages, size_t pages_per_round, size_t stride) {
  uint64_t* heap = malloc(pages * kWordsPerPage * sizeof *heap);
  unsigned* written_in = calloc(pages, sizeof *written_in);
  const int log = open("rounds", O_WRONLY | O_CREAT, 0644);
  EXPECT(heap != NULL && written_in != NULL && log >= 0);
  for (size_t page = 0; page < pages; page++) write_page(heap, page, 0);

  declare_ready();
  for (unsigned round = 0; !may_proceed(); usleep(1000)) {
    if (!has_mark("change")) continue;
    round++;
    for (size_t i = 0; i < pages_per_round; i++) {
      const size_t page = (round * pages_per_round + i) * stride % pages;
      write_page(heap, page, written_in[page] = round);
    }
    EXPECT(dprintf(log, "%u\n", round) > 0 && rmdir("change") == 0);
  }
  for (size_t i = 0; i < pages * kWordsPerPage; i++) {
    EXPECT(heap[i] == word_of(i, written_in[i / kWordsPerPage]));
  }
  free(written_in);
  free(heap);
}

/* Each is named for the saves that it gets after the first. */
static void full(void) { churn((size_t)6 * kPagesPerMiB, (size_t)6 * kPagesPerMiB, 1); }
static void incremental(void) { churn((size_t)24 * kPagesPerMiB, kPagesPerMiB, 1); }
static void patching(void) { churn((size_t)24 * kPagesPerMiB, kPagesPerMiB, 23); }
/* Every second one, that is. */
static void compacting(void) { churn((size_t)24 * kPagesPerMiB, (size_t)11 * kPagesPerMiB, 1); }

RUN_SCENARIOS(SCENARIO(full), SCENARIO(incremental), SCENARIO(patching), SCENARIO(compacting))

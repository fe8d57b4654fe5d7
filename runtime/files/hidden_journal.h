// Keeps the journal out of the job's sight, so that a job which archives, searches or counts the
// files in its directory gets the result that it would without ckpt.
#pragma once

#include "runtime/files/step.h"

namespace cr {

// Whether the entry `name` of the open `directory` is this job's journal, or holds its links.
bool is_hidden_entry(int directory, const char* name);

// The job cannot empty a directory of what it does not see. If `directory` holds nothing but the
// journal, this removes the journal and returns true.
bool remove_hidden_journal(const JournalStep& step, Text directory);

// A file's count of links, less the one by which the journal keeps it.
uint64_t visible_links(uint64_t device, uint64_t inode, uint64_t links);

}  // namespace cr

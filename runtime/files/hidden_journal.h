// Hides the journal from the job, so that a job which archives, searches or counts the files in its
// directory gets the same result as without ckpt. Of the ways to list a directory, only readdir()
// is wrapped. A job that calls getdents64() itself still sees the journal.
#pragma once

#include "runtime/files/journal_scope.h"

namespace cr {

// Whether the entry `name` of the open `directory` is this job's journal, the directory of job
// records beside it, or a directory in which the journal keeps links to deleted files.
bool is_hidden_entry(int directory, const char* name);

// Removes the journal and the job records, and returns true, if `directory` holds nothing else. The
// job cannot see them, and so could never empty that directory itself.
bool remove_hidden_journal(const JournalScope& scope, Text directory);

// Returns a file's link count without the hard links that the journal may hold.
uint64_t visible_links(uint64_t device, uint64_t inode, uint64_t links);

}  // namespace cr

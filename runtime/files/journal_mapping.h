// This process's mapping of the journal's current log; see docs/journal.md. The mapping changes
// only while the process starts or all its threads are stopped, and it keeps its address from one
// epoch to the next.
#pragma once

#include "ckpt/job/context.h"
#include "ckpt/journal/log.h"

namespace cr {

// The tag of the current log, or 0 if the process keeps no journal. A tag is a small number that
// changes with each epoch; see TaggedWord in ckpt/journal/format.h.
inline std::atomic<uint32_t> journal_tag = 0;

journal::Log current_log();
Range journal_memory();

bool is_go_program();
// Makes the wrappers see stdio's writes, or notes that they miss some of the program's changes.
void hook_program_writes();
// At the start of a program within a job: maps the epoch that the environment names, and removes
// that variable.
void join_journal(char** environment);
// Starts the journal of a linked program. That journal stays in memory until the first checkpoint.
void start_journal_in_memory(JobContext& context, char** environment);
// Switches to the next epoch if there is one. Call this after every checkpoint that the process
// took part in, even a failed one.
void switch_to_next_epoch();
// After a restart: maps the epoch that the restart has begun.
void resume_journal(const JobContext& context);

// Returns the environment entry that passes the epoch on to a new program, or null.
const char* journal_variable_entry();

// Notes in the journal that a program will change files unseen, as one without the runtime does.
// ldconfig and the dynamic linker are never noted.
void note_unobserved_program(const char* name);

}  // namespace cr

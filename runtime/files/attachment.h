// This process's mapping of the journal's present log. It changes only while the process starts or
// all of its threads are stopped, and it keeps its address from one epoch to the next.
#pragma once

#include "ckpt/job/context.h"
#include "ckpt/journal/log.h"

namespace cr {

// The tag of the present log, or 0 if the process keeps no journal.
inline std::atomic<uint32_t> journal_tag = 0;

journal::Log current_log();
Range journal_memory();

// At the start of a program that has joined a job. Removes the variable that names the epoch.
void join_journal(char** environment);
// At the start of a linked program, whose journal stays in memory until its first checkpoint.
void start_journal_in_memory(JobContext& context, char** environment);
// After a checkpoint that this process took part in, whatever its outcome.
void follow_journal();
void resume_journal(const JobContext& context);

// The entry that hands the epoch to a new program, or null.
const char* journal_variable_entry();

// Before a program that the runtime will not be in is started.
void note_unobserved_program(const char* name);

}  // namespace cr

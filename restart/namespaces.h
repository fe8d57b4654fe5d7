// Private namespaces, in which a user without privileges may choose process ids.
#pragma once

#include "ckpt/sys/futex.h"
#include "ckpt/sys/result.h"

namespace cr {

// Whether the calling process may make namespaces without a new user namespace.
bool is_administrator();

// Gives the calling process, which has one thread, every capability in a user namespace of its own,
// unless it has them already.
Status enter_user_namespace();

// Whether it has done so, itself or through the fork below. The job must not keep those
// capabilities.
bool has_borrowed_capabilities();
// For a program that such a process has started: exec gives user 0 the capabilities again.
void note_borrowed_capabilities();
// Until the keeper has done this, the job cannot look at it in /proc.
void drop_borrowed_capabilities();

// Acts as fork() does. The child is the init of new pid and mount namespaces, with its own /proc.
// The error's code is ERANGE if `highest_id` is not to be had there.
Result<int> fork_into_namespaces(bool private_ipc, int highest_id);

// Whether that works on this host, found by trying.
Status probe_namespaces(int highest_id = 0);

// These make a process or a thread with the given id, and return it or a negated errno. Older
// kernels can only be told which id is next, so all callers in a namespace share `lock`.
long fork_with_id(int id, unsigned long flags, Mutex& lock);
long start_thread_with_id(int id, unsigned long flags, uint64_t stack_top, int (*entry)(void*),
                          void* argument, Mutex& lock);

// New processes get ids above `id`, and so not those that the job may remember.
void continue_ids_after(int id);

}  // namespace cr

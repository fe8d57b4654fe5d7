// Creates private user, pid and mount namespaces, in which a user without privileges may choose
// process ids.
#pragma once

#include "ckpt/base/result.h"
#include "restart/ids/parked_threads.h"

namespace cr {

// With CAP_SYS_ADMIN, a process can create other namespaces without a new user namespace.
bool has_cap_sys_admin();

// Moves the calling process, which must have one thread, into a new user namespace in which it has
// every capability. Does nothing if the process has CAP_SYS_ADMIN already.
Status enter_user_namespace();

// Whether the process has capabilities from a user namespace that enter_user_namespace() or
// fork_into_namespaces() has created. The job must not keep those capabilities.
bool has_temporary_capabilities();
// Call this in a program that was executed by a process with temporary capabilities. exec gives
// user 0 those capabilities again.
void note_temporary_capabilities();
// The job cannot read the keeper's entries in /proc until the keeper has called this, because the
// kernel denies access to a process that has more capabilities.
void drop_temporary_capabilities();

// Like fork(), but the child is the init of new pid and mount namespaces, with its own /proc. The
// child also gets a user namespace unless the caller has CAP_SYS_ADMIN, and an IPC namespace if
// `private_ipc` is set. The error's code is ERANGE if the pid namespace cannot give out
// `highest_id`.
Result<int> fork_into_namespaces(bool private_ipc, int highest_id);

// Finds out whether fork_into_namespaces() works on this host, by trying it.
Status probe_namespaces(int highest_id = 0);

// These create a process or a thread with the given id, and return the id or a negated errno.
// Without clone3()'s set_tid they write ns_last_pid, so no other task may be created meanwhile.
long fork_with_id(int id, unsigned long flags);
long start_thread_with_id(int id, const ThreadStart& thread);

// The refusal for a job that has an id of `limit` or more.
Error ids_end_too_soon(int id, uint64_t limit);

// Makes new processes get ids above `id`, so that they reuse none that the job may remember.
void continue_ids_after(int id);

}  // namespace cr

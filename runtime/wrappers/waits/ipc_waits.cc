// Wrappers of the waits for semaphores, System V messages and asynchronous requests. They repeat a
// wait that one of ckpt's signals has interrupted; see retry.h.
#include <aio.h>
#include <netdb.h>
#include <semaphore.h>
#include <sys/msg.h>
#include <sys/sem.h>

#include "runtime/wrappers/waits/retry.h"

using namespace cr;

CR_WRAPPER int sem_timedwait(sem_t* semaphore, const timespec* deadline) {
  return retry_wait([&](bool) { return CR_NEXT(sem_timedwait, kInPthread)(semaphore, deadline); });
}

CR_WRAPPER int sem_clockwait(sem_t* semaphore, clockid_t clock, const timespec* deadline) {
  return retry_wait_until(clock, deadline, [&](const timespec* time) {
    return CR_NEXT(sem_clockwait, kInPthread)(semaphore, clock, time);
  });
}

CR_WRAPPER int semop(int id, sembuf* operations, size_t count) {
  return retry_wait([&](bool) {
    return mark_spurious_eintr_for_retry([&] { return CR_NEXT(semop)(id, operations, count); });
  });
}

CR_WRAPPER int semtimedop(int id, sembuf* operations, size_t count, const timespec* timeout) {
  return retry_wait_for(timeout, [&](const timespec* left) {
    return mark_spurious_eintr_for_retry(
        [&] { return CR_NEXT(semtimedop)(id, operations, count, left); });
  });
}

CR_WRAPPER ssize_t msgrcv(int id, void* message, size_t size, long type, int flags) {
  return retry_wait([&](bool) { return CR_NEXT(msgrcv)(id, message, size, type, flags); });
}

CR_WRAPPER int msgsnd(int id, const void* message, size_t size, int flags) {
  return retry_wait([&](bool) { return CR_NEXT(msgsnd)(id, message, size, flags); });
}

CR_WRAPPER int aio_suspend(const aiocb* const requests[], int count, const timespec* timeout) {
  return retry_wait_for(timeout, [&](const timespec* left) {
    return CR_NEXT(aio_suspend, kInRealtime)(requests, count, left);
  });
}

CR_WRAPPER int aio_suspend64(const aiocb64* const requests[], int count, const timespec* timeout) {
  return retry_wait_for(timeout, [&](const timespec* left) {
    return CR_NEXT(aio_suspend64, kInRealtime)(requests, count, left);
  });
}

CR_WRAPPER int gai_suspend(const gaicb* const requests[], int count, const timespec* timeout) {
  int result = 0;
  retry_wait_for(timeout, [&](const timespec* left) {
    result = CR_NEXT(gai_suspend, kInAsyncLookup)(requests, count, left);
    return result == EAI_INTR ? with_errno(-EINTR) : 0;
  });
  return result;
}

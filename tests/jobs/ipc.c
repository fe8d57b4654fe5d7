/* System V objects and POSIX message queues. */
#include <mqueue.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

#include "peers.h"

enum { PAGE = 4096, SIZE = 64 * PAGE };

/* An evicted job's objects stay on the host, so the test is told how to remove them. */
static int noted(const char* option, int id) {
  char mark[64];
  snprintf(mark, sizeof mark, "ipcrm %s %d", option, id);
  EXPECT(id >= 0 && make_mark(mark));
  return id;
}

static int new_semaphores(int count) { return noted("-s", semget(IPC_PRIVATE, count, 0600)); }

static void removed_segment(void) {
  const int id = shmget(IPC_PRIVATE, (size_t)1 << 32, 0600 | SHM_NORESERVE);
  char *memory = shmat(id, NULL, 0), *view = shmat(id, NULL, SHM_RDONLY);
  EXPECT(shmctl(id, IPC_RMID, NULL) == 0);
  write_pattern(memory + SIZE, SIZE, 1);
  EXPECT(munmap(memory, PAGE) == 0 && mprotect(memory + SIZE, PAGE, PROT_NONE) == 0);
  await_checkpoints();
  EXPECT(has_pattern(view + SIZE, SIZE, 1) && view[0] == 0);
  write_pattern(memory + PAGE, PAGE, 2);
  EXPECT(has_pattern(view + PAGE, PAGE, 2));
  EXPECT(mprotect(view, PAGE, PROT_WRITE) == -1 && shmdt(view) == 0);
}

/* Ids in a new namespace start from zero, and must not be right by chance. */
static void use_up_some_ids(void) {
  for (int i = 0; i < 150; i++) {
    shmctl(shmget(IPC_PRIVATE, 1, 0600), IPC_RMID, NULL);
    semctl(semget(IPC_PRIVATE, 1, 0600), 0, IPC_RMID);
    msgctl(msgget(IPC_PRIVATE, 0600), IPC_RMID, NULL);
  }
}

static void detached_segment_with_a_key(void) {
  use_up_some_ids();
  const key_t key = ftok(".", 1);
  const int id = noted("-m", shmget(key, SIZE - 5, IPC_CREAT | IPC_EXCL | 0640));
  char* memory = shmat(id, NULL, 0);
  write_pattern(memory, SIZE - 5, 1);
  EXPECT(shmdt(memory) == 0);
  await_checkpoints();
  struct shmid_ds status;
  EXPECT(shmget(key, 0, 0) == id && shmctl(id, IPC_STAT, &status) == 0);
  EXPECT(status.shm_segsz == SIZE - 5 && status.shm_perm.mode == 0640 && status.shm_nattch == 0);
  EXPECT(has_pattern(shmat(id, NULL, 0), SIZE - 5, 1) && shmctl(id, IPC_RMID, NULL) == 0);
}

static void tree_attaches_by_id_later(void) {
  int ids[3];
  char* memory[3];
  for (int i = 0; i < 3; i++) {
    use_up_some_ids();
    ids[i] = shmget(IPC_PRIVATE, SIZE, 0600);
    memory[i] = shmat(ids[i], NULL, 0);
    EXPECT(shmctl(ids[i], IPC_RMID, NULL) == 0);
  }
  const pid_t child = fork();
  if (child == 0) {
    EXPECT(shmdt(memory[1]) == 0 && shmdt(memory[2]) == 0);
    await_checkpoints();
    write_pattern(memory[0], SIZE, 0);
    for (int i = 1; i < 3; i++) write_pattern(shmat(ids[i], NULL, 0), SIZE, i);
    _exit(0);
  }
  expect_success(child);
  for (int i = 0; i < 3; i++) {
    EXPECT(has_pattern(memory[i], SIZE, i) && shmdt(memory[i]) == 0);
    EXPECT(shmat(ids[i], NULL, 0) == (void*)-1);
  }
}

static void operate(int id, unsigned short index, short change, short flags) {
  EXPECT(semop(id, &(struct sembuf){index, change, flags}, 1) == 0);
}

static void semaphores(void) {
  use_up_some_ids();
  const int untouched = new_semaphores(1), id = new_semaphores(3);
  operate(id, 0, 5, 0);
  operate(id, 2, 32767, 0);
  await_checkpoints();
  struct semid_ds status;
  EXPECT(semctl(id, 0, GETVAL) == 5 && semctl(id, 1, GETVAL) == 0 &&
         semctl(id, 2, GETVAL) == 32767);
  EXPECT(semctl(id, 0, IPC_STAT, &status) == 0 && status.sem_otime != 0);
  EXPECT(semctl(id, 0, IPC_RMID) == 0 && semctl(untouched, 0, IPC_RMID) == 0);
}

static void tree_undoes_semaphores_at_exit(void) {
  const int id = new_semaphores(3);
  operate(id, 0, 10, 0);
  const pid_t child = fork();
  if (child == 0) {
    operate(id, 0, -3, SEM_UNDO);
    operate(id, 1, 700, SEM_UNDO);
    operate(id, 1, 1, 0);
    await_checkpoints();
    EXPECT(semctl(id, 0, GETVAL) == 7 && semctl(id, 1, GETVAL) == 701);
    operate(id, 2, 1, 0);
    _exit(0);
  }
  operate(id, 2, -1, 0);
  expect_success(child);
  EXPECT(semctl(id, 0, GETVAL) == 10 && semctl(id, 1, GETVAL) == 1 && semctl(id, 0, IPC_RMID) == 0);
}

static void message_queue(void) {
  use_up_some_ids();
  struct {
    long type;
    char text[8];
  } messages[] = {{2, "two"}, {1, "one"}, {3, ""}}, got;
  const int id = noted("-q", msgget(IPC_PRIVATE, 0600));
  for (int i = 0; i < 3; i++) EXPECT(msgsnd(id, &messages[i], strlen(messages[i].text), 0) == 0);
  await_checkpoints();
  for (int i = 0; i < 3; i++) {
    const ssize_t size = msgrcv(id, &got, sizeof got.text, 0, IPC_NOWAIT);
    EXPECT(size == (ssize_t)strlen(messages[i].text) && got.type == messages[i].type);
    EXPECT(memcmp(got.text, messages[i].text, size) == 0);
  }
  EXPECT(msgrcv(id, &got, sizeof got.text, 0, IPC_NOWAIT) == -1 && msgctl(id, IPC_RMID, NULL) == 0);
}

static void posix_queues(void) {
  char name[32], got[16];
  snprintf(name, sizeof name, "/ckpt-test-%d", getpid());
  struct mq_attr attributes = {.mq_maxmsg = 3, .mq_msgsize = sizeof got};
  const mqd_t unlinked = mq_open(name, O_CREAT | O_EXCL | O_RDWR, 0600, &attributes);
  EXPECT(mq_unlink(name) == 0 && mq_send(unlinked, "apart", 6, 0) == 0);
  const mqd_t writer = mq_open(name, O_CREAT | O_EXCL | O_WRONLY, 0600, &attributes);
  const mqd_t reader = mq_open(name, O_RDONLY | O_NONBLOCK);
  EXPECT(mq_send(writer, "b", 2, 1) == 0 && mq_send(writer, "c", 2, 1) == 0);
  EXPECT(mq_send(writer, "a", 2, 9) == 0);
  await_checkpoints();
  for (int letter = 'a'; letter <= 'c'; letter++) {
    EXPECT(mq_receive(reader, got, sizeof got, NULL) == 2 && got[0] == letter);
  }
  EXPECT(mq_receive(reader, got, sizeof got, NULL) == -1 && errno == EAGAIN);
  EXPECT(mq_send(mq_open(name, O_WRONLY), "d", 2, 0) == 0 && is_readable(reader));
  EXPECT(mq_receive(unlinked, got, sizeof got, NULL) == 6 && mq_unlink(name) == 0);
}

RUN_SCENARIOS(SCENARIO(removed_segment), SCENARIO(detached_segment_with_a_key),
              SCENARIO(tree_attaches_by_id_later), SCENARIO(semaphores),
              SCENARIO(tree_undoes_semaphores_at_exit), SCENARIO(message_queue),
              SCENARIO(posix_queues))

/* slow_store BACKING MOUNTPOINT shows the directory BACKING as a shared file system would: with a
 * write-back cache, 200 MiB/s for all calls together, and 2 ms for each call. */
#define FUSE_USE_VERSION 31
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

static const long kSecond = 1000000000, kLatency = 2000000, kBytesPerSecond = 200 << 20;

static int backing;

/* Waits for as long as the call would take, and returns its result in the form that FUSE wants. */
static int answer(long result, size_t bytes) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  static long busy_until;
  const int error = errno;
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  long end = time.tv_sec * kSecond + time.tv_nsec;
  pthread_mutex_lock(&mutex);
  busy_until = (busy_until > end ? busy_until : end) + (long)bytes * kSecond / kBytesPerSecond;
  end = (bytes != 0 ? busy_until : end) + kLatency;
  pthread_mutex_unlock(&mutex);
  time = (struct timespec){end / kSecond, end % kSecond};
  clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
  return result < 0 ? -error : (int)result;
}

static const char* relative(const char* path) { return path[1] != '\0' ? path + 1 : "."; }

static void* start(struct fuse_conn_info* connection, struct fuse_config* config) {
  connection->want |= FUSE_CAP_WRITEBACK_CACHE;
  connection->max_background = 64;
  config->use_ino = 1;
  return NULL;
}

static int get_status(const char* path, struct stat* status, struct fuse_file_info* file) {
  return answer(file != NULL ? fstat((int)file->fh, status)
                             : fstatat(backing, relative(path), status, AT_SYMLINK_NOFOLLOW),
                0);
}

static int create_file(const char* path, mode_t mode, struct fuse_file_info* file) {
  const int fd =
      openat(backing, relative(path), O_RDWR | (file->flags & (O_CREAT | O_EXCL | O_TRUNC)), mode);
  file->fh = fd;
  return answer(fd < 0 ? -1 : 0, 0);
}

static int open_file(const char* path, struct fuse_file_info* file) {
  return create_file(path, 0, file);
}

static int open_directory(const char* path, struct fuse_file_info* file) {
  const int fd = openat(backing, relative(path), O_RDONLY);
  file->fh = fd;
  return answer(fd < 0 ? -1 : 0, 0);
}

static int release(const char* path, struct fuse_file_info* file) { return close((int)file->fh); }

static int list(const char* path, void* into, fuse_fill_dir_t add, off_t offset,
                struct fuse_file_info* file, enum fuse_readdir_flags flags) {
  DIR* directory = fdopendir(openat((int)file->fh, ".", O_RDONLY));
  if (directory == NULL) return answer(-1, 0);
  for (const struct dirent* entry; (entry = readdir(directory)) != NULL;)
    add(into, entry->d_name, NULL, 0, 0);
  return answer(closedir(directory), 0);
}

static int read_file(const char* path, char* into, size_t size, off_t at,
                     struct fuse_file_info* file) {
  return answer(pread((int)file->fh, into, size, at), size);
}

static int write_file(const char* path, const char* from, size_t size, off_t at,
                      struct fuse_file_info* file) {
  return answer(pwrite((int)file->fh, from, size, at), size);
}

static int sync_file(const char* path, int only_data, struct fuse_file_info* file) {
  return answer(0, 0);
}

static int resize(const char* path, off_t size, struct fuse_file_info* file) {
  return file != NULL ? answer(ftruncate((int)file->fh, size), 0) : -ENOSYS;
}

static int set_times(const char* path, const struct timespec times[2],
                     struct fuse_file_info* file) {
  return answer(
      file != NULL ? futimens((int)file->fh, times) : utimensat(backing, relative(path), times, 0),
      0);
}

static int set_mode(const char* path, mode_t mode, struct fuse_file_info* file) {
  return answer(
      file != NULL ? fchmod((int)file->fh, mode) : fchmodat(backing, relative(path), mode, 0), 0);
}

static int make_directory(const char* path, mode_t mode) {
  return answer(mkdirat(backing, relative(path), mode), 0);
}
static int remove_file(const char* path) { return answer(unlinkat(backing, relative(path), 0), 0); }
static int remove_directory(const char* path) {
  return answer(unlinkat(backing, relative(path), AT_REMOVEDIR), 0);
}
static int get_space(const char* path, struct statvfs* space) {
  return answer(fstatvfs(backing, space), 0);
}

static int rename_file(const char* from, const char* to, unsigned flags) {
  return answer(renameat2(backing, relative(from), backing, relative(to), flags), 0);
}

int main(int argc, char** argv) {
  static const struct fuse_operations kOperations = {.init = start,
                                                     .getattr = get_status,
                                                     .create = create_file,
                                                     .open = open_file,
                                                     .opendir = open_directory,
                                                     .release = release,
                                                     .releasedir = release,
                                                     .readdir = list,
                                                     .read = read_file,
                                                     .write = write_file,
                                                     .fsync = sync_file,
                                                     .truncate = resize,
                                                     .utimens = set_times,
                                                     .chmod = set_mode,
                                                     .mkdir = make_directory,
                                                     .unlink = remove_file,
                                                     .rmdir = remove_directory,
                                                     .statfs = get_space,
                                                     .rename = rename_file};
  if (argc != 3 || (backing = open(argv[1], O_RDONLY)) < 0) return 2;
  return fuse_main(3, ((char*[]){argv[0], "-f", argv[2], NULL}), &kOperations, NULL);
}

/* quota MOUNTPOINT FLAG: a file system with one file, "out", and a write-back cache. While the file
 * FLAG exists its writes fail as over a full quota, which the kernel then reports only once. */
#define FUSE_USE_VERSION 31
#include <errno.h>
#include <fuse.h>
#include <string.h>
#include <unistd.h>

static const char* flag;
static char content[1 << 16];
static off_t content_size;

static void* start(struct fuse_conn_info* connection, struct fuse_config* config) {
  connection->want |= FUSE_CAP_WRITEBACK_CACHE;
  config->kernel_cache = 1;
  return NULL;
}

static int describe(const char* path, struct stat* status, struct fuse_file_info* file) {
  (void)file;
  const int is_root = strcmp(path, "/") == 0;
  *status = (struct stat){
      .st_mode = is_root ? S_IFDIR | 0777 : S_IFREG | 0666, .st_nlink = 1, .st_size = content_size};
  return is_root || strcmp(path, "/out") == 0 ? 0 : -ENOENT;
}

static int load(const char* path, char* data, size_t size, off_t at, struct fuse_file_info* file) {
  (void)path, (void)file;
  if (at >= content_size) return 0;
  if (size > (size_t)(content_size - at)) size = content_size - at;
  memcpy(data, content + at, size);
  return (int)size;
}

static int store(const char* path, const char* data, size_t size, off_t at,
                 struct fuse_file_info* file) {
  (void)path, (void)file;
  if (access(flag, F_OK) == 0 || at + size > sizeof content) return -EDQUOT;
  memcpy(content + at, data, size);
  if (at + (off_t)size > content_size) content_size = at + (off_t)size;
  return (int)size;
}

static int succeed(const char* path, struct fuse_file_info* file) {
  (void)path, (void)file;
  return 0;
}

static int set_dates(const char* path, const struct timespec dates[2],
                     struct fuse_file_info* file) {
  (void)dates;
  return succeed(path, file);
}

static int resize(const char* path, off_t size, struct fuse_file_info* file) {
  if (size > content_size) return -EDQUOT;
  content_size = size;
  return succeed(path, file);
}

int main(int argc, char** argv) {
  static const struct fuse_operations kOperations = {.init = start,
                                                     .getattr = describe,
                                                     .read = load,
                                                     .write = store,
                                                     .flush = succeed,
                                                     .truncate = resize,
                                                     .utimens = set_dates};
  if (argc != 3) return 2;
  flag = argv[2];
  char* arguments[] = {argv[0], "-f", "-s", "-oallow_other", argv[1], NULL};
  return fuse_main(5, arguments, &kOperations, NULL);
}

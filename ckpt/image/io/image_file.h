// ImageFile manages the files of one save. A full save writes a temporary file and renames it over
// the image. An incremental save appends to the image and then replaces its header. Either way, one
// atomic step commits the save.
#pragma once

#include "ckpt/image/format/format.h"
#include "ckpt/sys/file.h"

namespace cr::storage {

// The bytes that the user can still write to the file system of `fd`, or UINT64_MAX if that is
// unknown.
uint64_t free_disk_space(int fd);

// The path of the temporary file of a save to `path`.
String temporary_name(Text path);

// Removes the temporary file, if a killed save to `path` has left it behind.
void remove_unfinished_save(const String& path);

class ImageFile {
 public:
  // Creates and locks the temporary file. The lock also keeps any other save from appending to the
  // image. On a file system without locks, the save goes on without the lock.
  static Result<ImageFile> open(const String& path);

  ImageFile(ImageFile&&) = default;
  // Undoes what has not been committed.
  ~ImageFile();
  ImageFile& operator=(ImageFile&&) = default;

  const String& path() const { return path_; }
  Vector<int> descriptors() const;

  // Opens the existing image and returns its header. Returns nothing unless the image belongs to
  // this user, has mode 0600 and one link, and is unmodified since its save.
  std::optional<Header> open_previous(const SimdOps& simd);
  int previous_fd() const { return previous_.get(); }
  // Makes this save an incremental one.
  void append_to_previous();
  // Makes this save a full one again. The previous image stays open, with all that has been
  // appended to it.
  Status switch_to_temporary();
  // Makes the next save a full one.
  void distrust_previous() { trusted_ = false; }

  bool appending() const { return appending_; }
  // The file to which blocks are being written.
  int fd() const { return appending_ ? previous_.get() : temporary_.get(); }
  uint64_t& end() { return end_; }  // The offset in fd() at which the next block goes.
  uint64_t free_disk_space() const { return storage::free_disk_space(fd()); }

  // False once the previous image has been removed, renamed or linked to.
  bool previous_is_in_place() const;

  // Fills in the header's generation, time and checksum, and syncs the new image without replacing
  // the previous image yet.
  Status prepare(Header& header, const SimdOps& simd);
  // `keep` is as in WriterOptions, and `new_path` as in ImageWriter::commit_beside().
  Status commit(const Header& header, uint32_t keep, const String& new_path);

 private:
  ImageFile() = default;

  void release_temporary();
  bool previous_has_its_header() const;
  Status commit_by_renaming(uint32_t keep);
  Status commit_in_place(const Header& header);
  Status write_header(const Header& header) const;
  Status sync_data() const;

  String path_;  // With symbolic links followed.
  String temporary_path_;
  Fd temporary_;
  Fd previous_;
  Header previous_header_;
  uint64_t end_ = sizeof(Header);
  bool appending_ = false;
  bool has_tail_ = false;  // The previous image may be longer than its header says.
  // If false, the file does not get the modification time that its header records, so the next save
  // is a full one.
  bool trusted_ = true;
};

}  // namespace cr::storage

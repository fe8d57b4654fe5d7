// The files of one save. It goes to a temporary file that then replaces the image, or to the end of
// the image itself. Either way one atomic step commits it.
#pragma once

#include "ckpt/image/format.h"
#include "ckpt/sys/file.h"

namespace cr::storage {

uint64_t room_on_disk(int fd);

// Where a save to `path` keeps its temporary file.
String temporary_name(Text path);

// Removes that file, if a killed save has left it.
void remove_unfinished_save(const String& path);

class ImageFile {
 public:
  // Creates and locks the temporary file, which also keeps other writers from appending.
  static Result<ImageFile> open(const String& path);

  ImageFile(ImageFile&&) = default;
  // Undoes what has not been committed.
  ~ImageFile();
  ImageFile& operator=(ImageFile&&) = default;

  const String& path() const { return path_; }
  Vector<int> descriptors() const;

  // Opens the image that is there, if it is ours alone and nothing has written to it since its
  // save.
  std::optional<Header> open_previous(const SimdOps& simd);
  int previous_fd() const { return previous_.get(); }
  void append_to_previous();
  // The previous image stays open, with all that has been appended to it.
  Status switch_to_temporary();
  // Makes the next save a full one.
  void distrust_previous() { trusted_ = false; }

  bool appending() const { return appending_; }
  // Where blocks go now.
  int fd() const { return appending_ ? previous_.get() : temporary_.get(); }
  uint64_t& end() { return end_; }
  // How much more the disk and the file size limit would take.
  uint64_t writable_bytes_left() const;
  uint64_t room_on_disk() const { return storage::room_on_disk(fd()); }

  // False once the previous image has been removed, renamed or linked to.
  bool previous_is_in_place() const;

  // Fills in the header's generation, time and checksum. Returns when all is on disk.
  Status commit(Header header, const SimdOps& simd);

 private:
  ImageFile() = default;

  void release_temporary();
  bool previous_has_its_header() const;
  Status commit_by_renaming(const Header& header);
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
  bool trusted_ = true;
};

}  // namespace cr::storage

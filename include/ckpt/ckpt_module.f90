! Checkpoint and restart for a running Fortran program; ckpt.h describes each call.
! The module holds only interfaces, so it has no object file to link. For a compiler other than the
! one that built ckpt_module.mod, compile this file first.
module ckpt_module
  use, intrinsic :: iso_c_binding, only: c_int, c_int64_t
  implicit none
  private

  public :: ckpt, ckpt_and_exit, ckpt_set_image, ckpt_disable, ckpt_enable
  public :: ckpt_restart_count, ckpt_last_error

  integer(c_int), parameter, public :: CKPT_FAILED = -1, CKPT_SAVED = 0, CKPT_RESUMED = 1

  ! The second form of each serves programs whose default integer has 8 bytes.
  interface ckpt
    subroutine ckpt_fortran_save(status) bind(c)
      import :: c_int
      integer(c_int), intent(out), optional :: status
    end subroutine
    subroutine ckpt_fortran_save_8(status) bind(c)
      import :: c_int64_t
      integer(c_int64_t), intent(out) :: status
    end subroutine
  end interface

  interface ckpt_and_exit
    subroutine ckpt_fortran_evict(status) bind(c)
      import :: c_int
      integer(c_int), intent(out), optional :: status
    end subroutine
    subroutine ckpt_fortran_evict_8(status) bind(c)
      import :: c_int64_t
      integer(c_int64_t), intent(out) :: status
    end subroutine
  end interface

  ! Trailing blanks are not part of the path.
  interface ckpt_set_image
    subroutine ckpt_fortran_set_image(path, status)
      import :: c_int
      character(len=*), intent(in) :: path
      integer(c_int), intent(out), optional :: status
    end subroutine
    subroutine ckpt_fortran_set_image_8(path, status)
      import :: c_int64_t
      character(len=*), intent(in) :: path
      integer(c_int64_t), intent(out) :: status
    end subroutine
  end interface

  interface ckpt_last_error
    subroutine ckpt_fortran_last_error(message)
      character(len=*), intent(out) :: message
    end subroutine
  end interface

  interface
    subroutine ckpt_disable() bind(c)
    end subroutine
    subroutine ckpt_enable() bind(c)
    end subroutine
    integer(c_int) function ckpt_restart_count() bind(c)
      import :: c_int
    end function
  end interface
end module

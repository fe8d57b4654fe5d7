! Saves itself from within a module procedure, for the tests to find it there.
module heat
  implicit none
contains
  subroutine diffuse(field, step)
    real(8), intent(inout) :: field(4)
    integer, intent(in) :: step
    field = field + 0.5d0
    if (step == 3) call ckpt_and_exit()
    field = field * 2
  end subroutine
end module

subroutine march()
  use heat
  implicit none
  real(8) :: field(4)
  integer :: step
  field = 0
  do step = 1, 5
    call diffuse(field, step)
  end do
  print '(f4.1)', field(1)
end subroutine

program inspected
  call march()
end program

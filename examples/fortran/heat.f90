! Lets heat spread along a rod, and leaves half way through as if evicted.
!
!   ckpt compile gfortran heat.f90 -o heat
!   ./heat                      # exits with status 85
!   ./heat -_restart heat.ckpt  # finishes
program heat
  use ckpt_module
  implicit none
  integer, parameter :: cells = 99, steps = 100000
  double precision :: rod(0:cells + 1)
  character(len=200) :: reason
  integer :: step, status

  rod = 0
  rod(0) = 100
  do step = 1, steps
    rod(1:cells) = rod(1:cells) + 0.25d0 * (rod(:cells - 1) - 2 * rod(1:cells) + rod(2:))
    if (step == steps / 2) then
      call ckpt_and_exit(status)
      if (status == CKPT_FAILED) then
        call ckpt_last_error(reason)
        print '(2a)', 'going on without a checkpoint: ', trim(reason)
      end if
    end if
  end do
  print '(a, f0.3, a, i0)', 'the middle is at ', rod(50), '; restarts: ', ckpt_restart_count()
end program

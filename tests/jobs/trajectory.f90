! Writes a formatted and an unformatted sequential file, and opens and deletes scratch files on the
! way. Its arguments are the number of steps and the microseconds to rest after each. It fails if
! it is started a second time, and ends only once "proceed" exists.
program trajectory
  use iso_c_binding, only: c_int
  implicit none
  interface
    integer(c_int) function usleep(microseconds) bind(c)
      import :: c_int
      integer(c_int), value :: microseconds
    end function
  end interface
  integer :: step, steps, rest, text, binary, scratch
  double precision :: state(8)
  logical :: may_proceed
  character(20) :: argument

  call get_command_argument(1, argument)
  read (argument, *) steps
  call get_command_argument(2, argument)
  read (argument, *) rest
  open (newunit=text, file='steps.txt', status='new')
  open (newunit=binary, file='states.bin', status='new', form='unformatted')
  state = [(0.1d0*step, step=1, 8)]
  do step = 1, steps
    state = 3.9d0*state*(1 - state)
    open (newunit=scratch, status='scratch', form='unformatted')
    write (scratch) state
    flush (scratch)
    state = 0
    if (usleep(rest) /= 0) error stop 'a sleep was interrupted'
    rewind (scratch)
    read (scratch) state
    close (scratch)
    write (text, '(i8, 2es25.16)') step, state(1), sum(state)
    write (binary) step, state
    if (mod(step, 3) == 0) flush (text)
  end do
  do
    inquire (file='proceed', exist=may_proceed)
    if (may_proceed) exit
    if (usleep(1000) /= 0) error stop 'a sleep was interrupted'
  end do
end program

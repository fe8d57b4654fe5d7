! Jacobi iteration for a heated plate. The result does not depend on the number of threads.
program heat
  implicit none
  integer, parameter :: n = 400
  real(8), allocatable :: plate(:, :), next(:, :)
  integer :: step, sweep, i, j

  allocate (plate(n, n), next(n, n))
  plate = 0
  plate(:, 1) = 100
  next = plate
  do step = 1, 40
    do sweep = 1, 250
      !$omp parallel private(i)
      !$omp do
      do j = 2, n - 1
        do i = 2, n - 1
          next(i, j) = (plate(i - 1, j) + plate(i + 1, j) + plate(i, j - 1) + plate(i, j + 1))/4
        end do
      end do
      !$omp do
      do j = 2, n - 1
        plate(:, j) = next(:, j)
      end do
      !$omp end parallel
    end do
    print '(i3, es26.17)', step, sum(plate)
    flush (6)
  end do
end program

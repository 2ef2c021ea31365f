// FFTW's MPI transform of a cube of real numbers, in slabs.

#include <fftw3-mpi.h>

static fftw_plan plan;

// With `transposed`, the spectrum's first two dimensions are swapped, which saves the transpose back.
void prepare(long n, long transposed, double *field, fftw_complex *spectrum) {
  fftw_mpi_init();
  fftw_set_timelimit(20);
  plan = fftw_mpi_plan_dft_r2c_3d(n, n, n, field, spectrum, MPI_COMM_WORLD,
                                  FFTW_PATIENT | (transposed ? FFTW_MPI_TRANSPOSED_OUT : 0));
}

void transform(void) { fftw_execute(plan); }

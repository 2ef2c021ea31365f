/* Runs a plan with three index arrays in one buffer. Each rank writes its results to a file. */
#include <stdio.h>
#include <stdlib.h>

#include "shift.h"

int main(int argc, char **argv) {
  int rank, steps[] = {1, 7, 0};
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);

  shift_box box = shift_box_of(SHIFT_X_IN, rank);
  double *x = malloc(box.elements * sizeof *x), *y = malloc(box.elements * sizeof *y);
  int64_t *p = malloc(box.elements * sizeof *p);
  char name[16];
  sprintf(name, "%d.out", rank);
  FILE *file = fopen(name, "wb");

  shift_kernel kernel;
  if (shift_open(&kernel, MPI_COMM_WORLD, 1)) return 1;
  for (int run = 0; run < 3; run++) {
    for (int64_t at = 0; at < box.size[0]; at++) {
      int64_t row = box.start[0] + at;
      x[at] = row * row;
      p[at] = (row * steps[run] + 1) % 300;
    }
    shift_run(&kernel, x, p, y);
    fwrite(y, sizeof *y, box.size[0], file);
  }
  shift_close(&kernel);
  fclose(file);
  return MPI_Finalize();
}

// Conjugate gradients on a CSR matrix in C + MPI, as in HPCG without its preconditioner.
// Each rank has some rows. Their columns count from `before` elements ahead of its own part of a vector.

#include <mpi.h>

static double total(double own) {
  double sum;
  MPI_Allreduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return sum;
}

// The total is kept in lanes, so that no addition waits for the last.
static double dot(long rows, const double *restrict a, const double *restrict b) {
  enum { LANES = 16 };
  double lanes[LANES] = {0}, sum = 0;
  long i = 0;
  for (; i + LANES <= rows; i += LANES)
    for (long lane = 0; lane < LANES; lane++) lanes[lane] += a[i + lane] * b[i + lane];
  for (; i < rows; i++) sum += a[i] * b[i];
  for (long lane = 0; lane < LANES; lane++) sum += lanes[lane];
  return total(sum);
}

// The matrix is symmetric and banded, so a neighbour needs as much of this rank as this rank needs of it.
static void exchange_halos(long rows, long before, long after, double *own) {
  int rank;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int lower = before ? rank - 1 : MPI_PROC_NULL, upper = after ? rank + 1 : MPI_PROC_NULL;
  MPI_Request requests[4];
  MPI_Irecv(own - before, before, MPI_DOUBLE, lower, 0, MPI_COMM_WORLD, &requests[0]);
  MPI_Irecv(own + rows, after, MPI_DOUBLE, upper, 0, MPI_COMM_WORLD, &requests[1]);
  MPI_Isend(own, before, MPI_DOUBLE, lower, 0, MPI_COMM_WORLD, &requests[2]);
  MPI_Isend(own + rows - after, after, MPI_DOUBLE, upper, 0, MPI_COMM_WORLD, &requests[3]);
  MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void multiply(long rows, const int *restrict indptr, const int *restrict indices,
                     const double *restrict data, const double *restrict from, double *restrict to) {
  for (long i = 0; i < rows; i++) {
    double sum = 0;
    for (int k = indptr[i]; k < indptr[i + 1]; k++) sum += data[k] * from[indices[k]];
    to[i] = sum;
  }
}

void solve(long steps, long rows, long before, long after, const int *indptr, const int *indices,
           const double *data, const double *restrict b, double *restrict x, double *restrict r,
           double *restrict q, double *with_halos) {
  double *p = with_halos + before;
  for (long i = 0; i < rows; i++) x[i] = 0, r[i] = p[i] = b[i];
  double rr = dot(rows, r, r);
  for (long step = 0; step < steps; step++) {
    exchange_halos(rows, before, after, p);
    multiply(rows, indptr, indices, data, with_halos, q);
    const double alpha = rr / dot(rows, p, q), earlier = rr;
    for (long i = 0; i < rows; i++) x[i] += alpha * p[i], r[i] -= alpha * q[i];
    rr = dot(rows, r, r);
    const double beta = rr / earlier;
    for (long i = 0; i < rows; i++) p[i] = r[i] + beta * p[i];
  }
}

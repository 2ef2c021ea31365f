// ScaLAPACK's pdgesv and pdpotrf, on the OpenBLAS that meshdsl calls.

#include <stddef.h>
#include <stdlib.h>

// That library's names have a prefix. ScaLAPACK finds these functions before those of the system's BLAS.
// All arguments are words, so passing on more than there are does no harm.
#define WORDS(type) \
  type a, type b, type c, type d, type e, type f, type g, type h, type i, type j, type k, type l, type m, type n, type o
#define FORWARD(result, name)          \
  result scipy_##name(WORDS(void *)); \
  result name(WORDS(void *)) { return scipy_##name(WORDS()); }

FORWARD(void, daxpy_)
FORWARD(void, dcopy_)
FORWARD(double, ddot_)
FORWARD(void, dgemm_)
FORWARD(void, dgemv_)
FORWARD(void, dger_)
FORWARD(void, dscal_)
FORWARD(void, dswap_)
FORWARD(void, dsyrk_)
FORWARD(void, dtrsm_)
FORWARD(void, dtrsv_)
FORWARD(int, idamax_)

void Cblacs_get(int, int, int *);
void Cblacs_gridinit(int *, const char *, int, int);
void pdgesv_(int *, int *, double *, int *, int *, int *, int *, double *, int *, int *, int *, int *);
void pdpotrf_(const char *, int *, double *, int *, int *, int *, int *, size_t);

static int one = 1, size, matrix[9], vector[9];

// For matrices of n by n on a grid of ranks, of which this one has so many rows.
void prepare(long n, long grid_rows, long grid_columns, long block, long rows) {
  int context;
  Cblacs_get(0, 0, &context);
  Cblacs_gridinit(&context, "R", grid_rows, grid_columns);
  int descriptor[9] = {1, context, size = n, n, block, block, 0, 0, rows};
  for (int at = 0; at < 9; at++) matrix[at] = vector[at] = descriptor[at];
  vector[3] = 1;
}

void solve(double *a, int *pivots, double *b) {
  int info;
  pdgesv_(&size, &one, a, &one, &one, matrix, pivots, b, &one, &one, vector, &info);
  if (info) abort();
}

void cholesky(double *a, long lower) {
  int info;
  pdpotrf_(lower ? "L" : "U", &size, a, &one, &one, matrix, &info, 1);
  if (info) abort();
}

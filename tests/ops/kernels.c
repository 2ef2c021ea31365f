#include <complex.h>
#include <stdbool.h>
#include <stdint.h>

void laplace(int64_t i, int64_t j, const double u[i + 2][j + 2], double v[i][j]) {
  for (int64_t a = 0; a < i; a++)
    for (int64_t b = 0; b < j; b++)
      v[a][b] = u[a][b + 1] + u[a + 2][b + 1] + u[a + 1][b] + u[a + 1][b + 2] - 4 * u[a + 1][b + 1];
}

void product(int64_t i, int64_t k, int64_t j, const double a[i][k], const double b[k][j], double c[i][j]) {
  for (int64_t row = 0; row < i; row++)
    for (int64_t at = 0; at < k; at++)
      for (int64_t col = 0; col < j; col++) c[row][col] += a[row][at] * b[at][col];
}

void margins(int64_t i, int64_t j, const double x[i][j], double rows[i], double columns[j], double *total) {
  for (int64_t a = 0; a < i; a++)
    for (int64_t b = 0; b < j; b++) rows[a] += x[a][b], columns[b] += x[a][b], *total += x[a][b];
}

/* The places of each row's first least and first greatest element. */
void extremes(int64_t batch, int64_t n, int64_t k, const double x[batch][n], int32_t at[batch][k]) {
  for (int64_t row = 0; row < batch; row++) {
    at[row][0] = at[row][1] = 0;
    for (int32_t col = 0; col < n; col++) {
      if (x[row][col] < x[row][at[row][0]]) at[row][0] = col;
      if (x[row][col] > x[row][at[row][1]]) at[row][1] = col;
    }
  }
}

/* It has the name of a function of the C library. */
void div(int64_t n, const bool *keep, const uint8_t *x, const float *scale, float complex *z, bool *large) {
  for (int64_t at = 0; at < n; at++) z[at] = keep[at] ? x[at] * *scale * I : 0, large[at] = x[at] > 127;
}

int reciprocal(int64_t n, const double *x, double *y) {
  for (int64_t at = 0; at < n; at++) {
    if (x[at] == 0) return 1;
    y[at] = 1 / x[at];
  }
  return 0;
}

void scale(int64_t n, const double *x, double *y) {
  for (int64_t at = 0; at < n; at++) y[at] = FACTOR * x[at];
}

void lengths(int64_t n, const double *x, double *y) {
  for (int64_t at = 0; at < n; at++) y[at] = n;
}

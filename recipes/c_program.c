/* The rate of Poisson counts under a Gamma(2, 1) prior, by a random walk on its logarithm.
 *
 * Usage: sampler DRAWS SEED < counts > draws.csv
 * Built with -DFORGET_JACOBIAN, it has a common mistake.
 */
#define _XOPEN_SOURCE 700
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { WARMUP = 200, THIN = 10 };

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s DRAWS SEED < counts\n", argv[0]);
        return 2;
    }
    long draws = atol(argv[1]);
    srand48(atol(argv[2]));

    double shape = 2, exposure = 1, count;
    while (scanf("%lf", &count) == 1) {
        shape += count;
        exposure += 1;
    }

    double rate = 1;
    puts("rate");
    for (long t = -WARMUP; t < draws * THIN; t++) {
        double proposed = rate * exp(2 * drand48() - 1);
        double log_ratio = (shape - 1) * log(proposed / rate) - exposure * (proposed - rate);
#ifndef FORGET_JACOBIAN
        log_ratio += log(proposed / rate);
#endif
        if (log(drand48()) < log_ratio) rate = proposed;
        if (t >= 0 && t % THIN == 0) printf("%.17g\n", rate);
    }
    return 0;
}

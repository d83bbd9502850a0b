/* The exact distribution that a step_slot asks for, worked out by sorting. */
#ifndef MOEC_TESTS_KERNELS_DISTRIBUTION_H
#define MOEC_TESTS_KERNELS_DISTRIBUTION_H

#include <stdint.h>

#include "runtime/plan/step.h"

void exact_distribution(const float *logits, int count, const step_slot *slot,
                        const uint32_t *token_states, double *out_probabilities);

#endif

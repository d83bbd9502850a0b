/* Rotary position embeddings: from a config's settings to frequencies. */
#ifndef MOEC_FAMILIES_ROPE_H
#define MOEC_FAMILIES_ROPE_H

#include "compiler/checkpoint/config.h"

typedef struct {
    double theta;
    const char *parameters; /* JSON that stands in for absent rope_parameters, or NULL. */
    /* The usual partial_rotary_factor. With 0 the family can have no other than 1, and with 1 only
     * under the type `proportional`. */
    double rotated_share;
    const char *section; /* If not NULL, rope_parameters has a section for each type of layer. */
    /* These three are for DeepSeek V4, whose two kinds of layer share one set of keys. */
    const char *theta_key; /* It takes the place of rope_theta, unless it is NULL. */
    bool ignores_scaling;
    bool yarn_keeps_lengths; /* Its attention_factor is usually 1. */
} rope_defaults;

typedef struct {
    int pairs;
    float factor; /* On cosines and sines. */
} rope_table;

/* Writes a frequency for each pair that turns, of at most head_size / 2. `*max_context` grows
 * if YaRN stretches the original context beyond it. */
rope_table rope_read(config_view config, rope_defaults defaults, int head_size, int *max_context,
                     float *out_frequencies);

/* Under YaRN, DeepSeek's attention also multiplies every score by this. */
double rope_score_factor(config_view config);

#endif

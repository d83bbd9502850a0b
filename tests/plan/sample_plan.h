/* A tiny plan, laid out by the words of format.h and not by the compiler's writer. */
#ifndef MOEC_TESTS_SAMPLE_PLAN_H
#define MOEC_TESTS_SAMPLE_PLAN_H

#include "runtime/plan/plan.h"

#define SAMPLE_ALIGNED _Alignas(PLAN_SECTION_ALIGNMENT)

enum {
    SAMPLE_EXTENT_BYTES = 128,
    SAMPLE_SECTIONS = 12,
};

typedef struct {
    plan_section sections[SAMPLE_SECTIONS]; /* The last is of an unknown kind, and optional. */
    SAMPLE_ALIGNED plan_model model;
    uint64_t model_growth; /* Room for a field that a later version might add. */
    SAMPLE_ALIGNED char strings[16];
    SAMPLE_ALIGNED plan_extent extents[2];
    SAMPLE_ALIGNED plan_buffer buffers[PLAN_BUFFER_CACHE + 1];
    SAMPLE_ALIGNED plan_kernel kernels[1];
    SAMPLE_ALIGNED plan_program programs[2];
    SAMPLE_ALIGNED plan_launch launches[2];
    SAMPLE_ALIGNED uint64_t arguments[2];
    SAMPLE_ALIGNED plan_relocation relocations[1];
    SAMPLE_ALIGNED plan_check checks[1];
    SAMPLE_ALIGNED struct {
        plan_answers sizes;
        int32_t tokens[2];
        float logits[2][3];
    } answers;
} sample_metadata;

/* A decode body and its head, each a launch of the CPU kernel "probe" on the second extent. */
typedef struct {
    plan_header header;
    uint8_t weights[2][SAMPLE_EXTENT_BYTES];
    sample_metadata metadata;
} sample_plan;

void sample_plan_fill(sample_plan *out_sample);
plan_section *sample_plan_section(sample_plan *sample, plan_section_kind kind);
/* Makes the header's and the metadata's checksums right again. */
void sample_plan_seal(sample_plan *sample);
/* Opens a file with these bytes. */
moec_status open_bytes(const void *data, size_t size, plan_file **out_plan, moec_error *err);

#endif

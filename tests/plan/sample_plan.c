#include "tests/plan/sample_plan.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include "runtime/base/file.h"
#include "runtime/base/numbers.h"

#define SECTION(kind, field, record_bytes)                                                         \
    {                                                                                              \
        PLAN_SECTION_##kind, PLAN_SECTION_REQUIRED, offsetof(sample_metadata, field),              \
            sizeof metadata.field / (record_bytes), (record_bytes)                                 \
    }

static const sample_metadata metadata = {
    .sections =
        {
            {PLAN_SECTION_MODEL, PLAN_SECTION_REQUIRED, offsetof(sample_metadata, model), 1,
             sizeof(plan_model)},
            SECTION(STRINGS, strings, 1),
            SECTION(EXTENTS, extents, sizeof(plan_extent)),
            SECTION(BUFFERS, buffers, sizeof(plan_buffer)),
            SECTION(KERNELS, kernels, sizeof(plan_kernel)),
            SECTION(PROGRAMS, programs, sizeof(plan_program)),
            SECTION(LAUNCHES, launches, sizeof(plan_launch)),
            SECTION(ARGUMENTS, arguments, 1),
            SECTION(RELOCATIONS, relocations, sizeof(plan_relocation)),
            SECTION(CHECKS, checks, sizeof(plan_check)),
            SECTION(ANSWERS, answers, 1),
            {.kind = 1000, .count = 1, .record_bytes = 1},
        },
    .model = {.layers = 1,
              .vocabulary = 10,
              .max_context = 100,
              .cache_kind_count = 1,
              .top_p = 0.5F,
              .repetition_penalty = 1.25F},
    .strings = "tiny\0probe",
    .kernels = {{.name = 5, .symbol = 5}},
    .programs = {{PLAN_PROGRAM_DECODE, 1, 0, 1}, {PLAN_PROGRAM_HEAD, 1, 1, 1}},
    .launches = {{.argument_bytes = 16, .relocation_count = 1, .clock = 0},
                 {.argument_bytes = 16, .relocation_count = 1, .clock = 1}},
    .arguments = {0, SAMPLE_EXTENT_BYTES},
    .relocations = {{.buffer = PLAN_BUFFER_WEIGHTS, .offset = SAMPLE_EXTENT_BYTES}},
    .checks = {{{PLAN_PROGRAM_DECODE, 1, 0, 1}}},
    .answers = {{.tokens = 2, .layers = 1, .logits = 3}, {4, 9}, {{1, 2, 3}, {4, 5, 6}}},
};

void sample_plan_fill(sample_plan *out_sample)
{
    memcpy(&out_sample->metadata, &metadata, sizeof metadata);
    out_sample->header = (plan_header){
        .version = PLAN_VERSION,
        .section_count = SAMPLE_SECTIONS,
        .weight_bytes = sizeof out_sample->weights,
        .metadata_bytes = sizeof metadata,
        .target = "cpu",
    };
    memcpy(out_sample->header.magic, PLAN_MAGIC, sizeof out_sample->header.magic);
    for (size_t extent = 0; extent < 2; extent++) {
        uint8_t *weights = out_sample->weights[extent];
        for (size_t i = 0; i < SAMPLE_EXTENT_BYTES; i++)
            weights[i] = (uint8_t)mix_bits(extent * SAMPLE_EXTENT_BYTES + i);
        out_sample->metadata.extents[extent] =
            (plan_extent){SAMPLE_EXTENT_BYTES, XXH3_64bits(weights, SAMPLE_EXTENT_BYTES)};
    }
    plan_buffer *buffers = out_sample->metadata.buffers;
    for (uint32_t role = 0; role <= PLAN_BUFFER_CACHE; role++)
        buffers[role].role = role;
    buffers[PLAN_BUFFER_WEIGHTS].fixed_bytes = sizeof out_sample->weights;
    buffers[PLAN_BUFFER_STEP].fixed_bytes = sizeof(step_header);
    buffers[PLAN_BUFFER_CLOCKS].fixed_bytes = 3 * sizeof(uint64_t);
    buffers[PLAN_BUFFER_CACHE].scale = PLAN_SCALE_PAGES;
    sample_plan_seal(out_sample);
}

plan_section *sample_plan_section(sample_plan *sample, plan_section_kind kind)
{
    plan_section *section = sample->metadata.sections;
    while (section->kind != kind)
        section++;
    return section;
}

void sample_plan_seal(sample_plan *sample)
{
    plan_header *header = &sample->header;
    header->metadata_checksum = XXH3_64bits(&sample->metadata, sizeof sample->metadata);
    header->header_checksum = XXH3_64bits(header, offsetof(plan_header, header_checksum));
}

moec_status open_bytes(const void *data, size_t size, plan_file **out_plan, moec_error *err)
{
    *out_plan = NULL;
    int descriptor = memfd_create("plan", MFD_CLOEXEC);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    moec_status status = file_write_at(descriptor, path, 0, data, size, err);
    if (status == MOEC_OK)
        status = plan_open(path, out_plan, err);
    close(descriptor);
    return status;
}

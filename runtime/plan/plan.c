#include "runtime/plan/plan.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "runtime/base/file.h"
#include "runtime/base/numbers.h"
#include "runtime/plan/sections.h"

static moec_status check_header(const plan_header *header, uint64_t file_bytes, moec_error *err)
{
    if (memcmp(header->magic, PLAN_MAGIC, sizeof header->magic) != 0)
        return moec_fail(err, MOEC_BAD_PLAN, "not a plan; `moec compile` makes one from a model");
    if (file_bytes < PLAN_HEADER_BYTES)
        return moec_fail(err, MOEC_BAD_PLAN, "truncated: %" PRIu64 " bytes, the header needs %d",
                         file_bytes, PLAN_HEADER_BYTES);
    /* Before the checksum, which a later version may compute differently. */
    if (header->version > PLAN_VERSION)
        return plan_too_new(err, "its format version is %u, and this one reads up to %d",
                            header->version, PLAN_VERSION);
    if (XXH3_64bits(header, offsetof(plan_header, header_checksum)) != header->header_checksum)
        return plan_damaged(err, "the header's checksum is wrong");
    if (header->version == 0 || !memchr(header->target, '\0', sizeof header->target) ||
        header->weight_bytes > UINT64_MAX / 4 || header->metadata_bytes > UINT64_MAX / 4)
        return plan_damaged(err, "the header's version, target or sizes are impossible");

    uint64_t whole_bytes = PLAN_HEADER_BYTES + header->weight_bytes + header->metadata_bytes;
    if (file_bytes < whole_bytes)
        return moec_fail(err, MOEC_BAD_PLAN, "truncated: %" PRIu64 " of %" PRIu64 " bytes",
                         file_bytes, whole_bytes);
    if (file_bytes > whole_bytes)
        return plan_damaged(err, "it has %" PRIu64 " bytes, but its header says %" PRIu64,
                            file_bytes, whole_bytes);
    return MOEC_OK;
}

static moec_status check_metadata(plan_file *plan, const char *metadata, moec_error *err)
{
    if (XXH3_64bits(metadata, plan->header.metadata_bytes) != plan->header.metadata_checksum)
        return plan_damaged(err, "the metadata's checksum is wrong");
    MOEC_TRY(plan_find_sections(plan, metadata, err));
    return plan_verify_tables(plan, err);
}

static moec_status name_the_file(const plan_file *plan, moec_status status, moec_error *err)
{
    if (status != MOEC_OK)
        moec_error_prefix(err, "%s", plan->path);
    return status;
}

static moec_status read_plan(plan_file *plan, const char *path, moec_error *err)
{
    plan->path = arena_copy(&plan->arena, path, strlen(path));
    if (!plan->path)
        return moec_out_of_memory(err);
    uint64_t file_bytes = 0;
    MOEC_TRY(file_open(path, &plan->descriptor, &file_bytes, err));

    plan_header *header = &plan->header;
    size_t header_bytes = MOEC_MIN(file_bytes, sizeof *header);
    MOEC_TRY(file_read_at(plan->descriptor, path, 0, header_bytes, header, err));
    MOEC_TRY(name_the_file(plan, check_header(header, file_bytes, err), err));

    char *metadata = arena_allocate(&plan->arena, header->metadata_bytes + 1);
    if (!metadata)
        return name_the_file(plan, moec_out_of_memory(err), err);
    MOEC_TRY(file_read_at(plan->descriptor, path, PLAN_HEADER_BYTES + header->weight_bytes,
                          header->metadata_bytes, metadata, err));
    return name_the_file(plan, check_metadata(plan, metadata, err), err);
}

moec_status plan_open(const char *path, plan_file **out_plan, moec_error *err)
{
    *out_plan = NULL;
    plan_file *plan = calloc(1, sizeof *plan);
    if (!plan)
        return moec_out_of_memory(err);
    plan->descriptor = -1;
    moec_status status = read_plan(plan, path, err);
    if (status == MOEC_OK)
        *out_plan = plan;
    else
        plan_close(plan);
    return status;
}

void plan_close(plan_file *plan)
{
    if (!plan)
        return;
    if (plan->descriptor >= 0)
        close(plan->descriptor);
    arena_free(&plan->arena);
    free(plan);
}

moec_status plan_read_extent(const plan_file *plan, size_t extent, void *out_data, moec_error *err)
{
    uint64_t start = PLAN_HEADER_BYTES + plan->extent_offsets[extent];
    uint64_t bytes = plan->extents[extent].bytes;
    MOEC_TRY(file_read_at(plan->descriptor, plan->path, start, bytes, out_data, err));
    if (XXH3_64bits(out_data, bytes) == plan->extents[extent].checksum)
        return MOEC_OK;
    moec_status status = plan_damaged(
        err, "the checksum of the weights in bytes %" PRIu64 " to %" PRIu64 " is wrong", start,
        start + bytes - 1);
    return name_the_file(plan, status, err);
}

void plan_link_arguments(const plan_file *plan, const plan_launch *launch,
                         const uint64_t *buffer_addresses, void *out_arguments)
{
    if (launch->argument_bytes == 0)
        return;
    memcpy(out_arguments, (const char *)plan->arguments.data + launch->argument_offset,
           launch->argument_bytes);
    for (uint32_t i = 0; i < launch->relocation_count; i++) {
        const plan_relocation *relocation = &plan->relocations[launch->first_relocation + i];
        uint64_t address = buffer_addresses[relocation->buffer] + relocation->offset;
        memcpy((char *)out_arguments + relocation->argument_offset, &address, sizeof address);
    }
}

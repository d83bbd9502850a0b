#include "runtime/plan/plan.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "runtime/base/file.h"
#include "runtime/base/numbers.h"
#include "runtime/plan/sections.h"

/* What a file has from the plan's start on. */
typedef struct {
    uint64_t bytes;
    bool may_hold_more;
} plan_space;

static moec_status check_header(const plan_header *header, plan_space space, moec_error *err)
{
    uint64_t file_bytes = space.bytes;
    if (memcmp(header->magic, PLAN_MAGIC, sizeof header->magic) != 0)
        return moec_fail(err, MOEC_BAD_PLAN, "not a plan; `moec compile` makes one from a model");
    if (file_bytes < PLAN_HEADER_BYTES)
        return moec_fail(err, MOEC_BAD_PLAN, "truncated: %" PRIu64 " bytes, the header needs %d",
                         file_bytes, PLAN_HEADER_BYTES);
    /* The version is checked before the checksum, which a later version may compute differently. */
    if (header->version > PLAN_VERSION)
        return plan_too_new(err, "its format version is %u, and this one reads up to %d",
                            header->version, PLAN_VERSION);
    if (XXH3_64bits(header, offsetof(plan_header, header_checksum)) != header->header_checksum)
        return plan_damaged(err, "the header's checksum is wrong");
    if (header->version == 0 || !memchr(header->target, '\0', sizeof header->target) ||
        header->weight_bytes > UINT64_MAX / 4 || header->metadata_bytes > UINT64_MAX / 4 ||
        header->later_bytes > UINT64_MAX / 4)
        return plan_damaged(err, "the header's version, target or sizes are impossible");

    uint64_t whole_bytes = plan_part_bytes(header) + header->later_bytes;
    if (file_bytes < whole_bytes)
        return moec_fail(err, MOEC_BAD_PLAN, "truncated: %" PRIu64 " of %" PRIu64 " bytes",
                         file_bytes, whole_bytes);
    if (file_bytes > whole_bytes && !space.may_hold_more)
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

static moec_status read_bytes(const plan_file *plan, uint64_t offset, size_t size, void *out_data,
                              moec_error *err)
{
    return file_read_at(plan->descriptor, plan->path, plan->start + offset, size, out_data, err);
}

static moec_status read_part(plan_file *plan, plan_space space, moec_error *err)
{
    plan_header *header = &plan->header;
    MOEC_TRY(read_bytes(plan, 0, MOEC_MIN(space.bytes, sizeof *header), header, err));
    MOEC_TRY(name_the_file(plan, check_header(header, space, err), err));

    char *metadata = arena_allocate(&plan->arena, header->metadata_bytes + 1);
    if (!metadata)
        return name_the_file(plan, moec_out_of_memory(err), err);
    MOEC_TRY(read_bytes(plan, PLAN_HEADER_BYTES + header->weight_bytes, header->metadata_bytes,
                        metadata, err));
    return name_the_file(plan, check_metadata(plan, metadata, err), err);
}

static plan_file *new_plan(void)
{
    plan_file *plan = calloc(1, sizeof *plan);
    if (plan)
        plan->descriptor = -1;
    return plan;
}

/* Reads the part that starts at `start` of `other`'s file. */
static moec_status read_beside(plan_file *part, const plan_file *other, uint64_t start,
                               plan_space space, moec_error *err)
{
    part->path = arena_copy(&part->arena, other->path, strlen(other->path));
    if (!part->path)
        return moec_out_of_memory(err);
    part->start = start;
    part->descriptor = fcntl(other->descriptor, F_DUPFD_CLOEXEC, 0);
    if (part->descriptor < 0)
        return moec_fail(err, MOEC_IO, "%s: %s", part->path, strerror(errno));
    return read_part(part, space, err);
}

static moec_status read_plan(plan_file *plan, plan_space space, moec_error *err)
{
    MOEC_TRY(read_part(plan, space, err));
    plan_file *part = plan;
    for (uint32_t index = 1; index < split_parts(&plan->split) && part->header.later_bytes;
         index++) {
        part->next = new_plan();
        if (!part->next)
            return moec_out_of_memory(err);
        MOEC_TRY(read_beside(part->next, part, part->start + plan_part_bytes(&part->header),
                             (plan_space){part->header.later_bytes}, err));
        part = part->next;
    }
    return name_the_file(plan, plan_verify_parts(plan, err), err);
}

static moec_status read_path(plan_file *plan, const char *path, moec_error *err)
{
    if (!path) /* A caller may pass on a NULL from getenv or argv. */
        return moec_fail(err, MOEC_BAD_ARGUMENT, "the plan's path is NULL");
    plan->path = arena_copy(&plan->arena, path, strlen(path));
    if (!plan->path)
        return moec_out_of_memory(err);
    plan_space space = {0};
    MOEC_TRY(file_open(path, &plan->descriptor, &space.bytes, err));
    return read_plan(plan, space, err);
}

/* Finds the size without seeking, since the position in the file is shared with the caller's
 * descriptor. */
static moec_status measure_file(const plan_file *plan, uint64_t *out_bytes, moec_error *err)
{
    struct stat facts;
    if (fstat(plan->descriptor, &facts) != 0)
        return moec_fail(err, MOEC_IO, "%s: %s", plan->path, strerror(errno));
    *out_bytes = (uint64_t)facts.st_size;
    if (S_ISREG(facts.st_mode) ||
        (S_ISBLK(facts.st_mode) && ioctl(plan->descriptor, BLKGETSIZE64, out_bytes) == 0))
        return MOEC_OK;
    return moec_fail(err, MOEC_IO, "%s: neither a regular file nor a block device", plan->path);
}

/* Reading would fail too, but as "Bad file descriptor" or "Invalid argument". */
static moec_status check_flags(const plan_file *plan, moec_error *err)
{
    int flags = fcntl(plan->descriptor, F_GETFL);
    if ((flags & O_ACCMODE) != O_WRONLY && !(flags & (O_DIRECT | O_PATH)))
        return MOEC_OK;
    return moec_fail(err, MOEC_BAD_ARGUMENT, "%s: it must be open for reading, without O_DIRECT",
                     plan->path);
}

static moec_status read_descriptor(plan_file *plan, int descriptor, uint64_t offset,
                                   moec_error *err)
{
    plan->path = arena_format(&plan->arena, "descriptor %d at byte %" PRIu64, descriptor, offset);
    if (!plan->path)
        return moec_out_of_memory(err);
    plan->start = offset;
    plan->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    if (plan->descriptor < 0)
        return moec_fail(err, MOEC_IO, "%s: %s", plan->path, strerror(errno));
    uint64_t file_bytes = 0;
    MOEC_TRY(measure_file(plan, &file_bytes, err));
    MOEC_TRY(check_flags(plan, err));
    if (offset > file_bytes)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "%s: the file has only %" PRIu64 " bytes",
                         plan->path, file_bytes);
    return read_plan(plan, (plan_space){file_bytes - offset, .may_hold_more = true}, err);
}

static moec_status hand_over(plan_file *plan, moec_status status, plan_file **out_plan)
{
    *out_plan = status == MOEC_OK ? plan : NULL;
    if (status != MOEC_OK)
        plan_close(plan);
    return status;
}

moec_status plan_open(const char *path, plan_file **out_plan, moec_error *err)
{
    plan_file *plan = new_plan();
    return hand_over(plan, plan ? read_path(plan, path, err) : moec_out_of_memory(err), out_plan);
}

moec_status plan_open_descriptor(int descriptor, uint64_t offset, plan_file **out_plan,
                                 moec_error *err)
{
    plan_file *plan = new_plan();
    moec_status status =
        plan ? read_descriptor(plan, descriptor, offset, err) : moec_out_of_memory(err);
    return hand_over(plan, status, out_plan);
}

moec_status plan_open_part(const plan_file *part, plan_file **out_part, moec_error *err)
{
    plan_file *copy = new_plan();
    plan_space space = {plan_part_bytes(&part->header) + part->header.later_bytes};
    moec_status status =
        copy ? read_beside(copy, part, part->start, space, err) : moec_out_of_memory(err);
    if (status == MOEC_OK && copy->header.header_checksum != part->header.header_checksum)
        status = name_the_file(copy, plan_damaged(err, "it has changed since it was opened"), err);
    return hand_over(copy, status, out_part);
}

void plan_close(plan_file *plan)
{
    while (plan) {
        plan_file *next = plan->next;
        if (plan->descriptor >= 0)
            close(plan->descriptor);
        arena_free(&plan->arena);
        free(plan);
        plan = next;
    }
}

const plan_file *plan_part_of(const plan_file *plan, uint32_t rank)
{
    for (uint32_t left = split_part_of(&plan->split, rank); left > 0; left--)
        plan = plan->next;
    return plan;
}

uint64_t plan_total_weight_bytes(const plan_file *plan)
{
    uint64_t bytes = 0;
    for (; plan; plan = plan->next)
        bytes += plan->header.weight_bytes;
    return bytes;
}

plan_collective plan_collective_of(const plan_file *plan, const plan_launch *launch)
{
    plan_collective collective;
    memcpy(&collective, (const char *)plan->arguments.data + launch->argument_offset,
           sizeof collective);
    return collective;
}

size_t plan_extents_within(const plan_file *plan, uint64_t bytes)
{
    size_t count = plan->extent_count;
    while (count > 0 && plan->extent_offsets[count] > bytes)
        count--;
    return count;
}

moec_status plan_read_extent(const plan_file *plan, size_t extent, void *out_data, moec_error *err)
{
    uint64_t start = PLAN_HEADER_BYTES + plan->extent_offsets[extent];
    uint64_t bytes = plan->extents[extent].bytes;
    MOEC_TRY(read_bytes(plan, start, bytes, out_data, err));
    if (XXH3_64bits(out_data, bytes) == plan->extents[extent].checksum)
        return MOEC_OK;
    moec_status status = plan_damaged(
        err, "the checksum of the weights in bytes %" PRIu64 " to %" PRIu64 " is wrong", start,
        start + bytes - 1);
    return name_the_file(plan, status, err);
}

void plan_uncache_weights(const plan_file *plan, uint64_t offset, uint64_t bytes)
{
    posix_fadvise(plan->descriptor, (off_t)(plan->start + PLAN_HEADER_BYTES + offset), (off_t)bytes,
                  POSIX_FADV_DONTNEED);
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

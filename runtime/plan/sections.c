/* Finds a plan's sections, by the rules of growth in format.h. */
#include "runtime/plan/sections.h"

#include <inttypes.h>
#include <stdbool.h>

#include "runtime/base/numbers.h"

static const struct {
    const char *name;
    size_t record_bytes;
} section_kinds[PLAN_SECTION_KINDS] = {
    [PLAN_SECTION_MODEL] = {"model", sizeof(plan_model)},
    [PLAN_SECTION_STRINGS] = {"strings", 1},
    [PLAN_SECTION_EXTENTS] = {"extents", sizeof(plan_extent)},
    [PLAN_SECTION_BUFFERS] = {"buffers", sizeof(plan_buffer)},
    [PLAN_SECTION_KERNELS] = {"kernels", sizeof(plan_kernel)},
    [PLAN_SECTION_CUBINS] = {"cubins", 1},
    [PLAN_SECTION_PROGRAMS] = {"programs", sizeof(plan_program)},
    [PLAN_SECTION_LAUNCHES] = {"launches", sizeof(plan_launch)},
    [PLAN_SECTION_ARGUMENTS] = {"arguments", 1},
    [PLAN_SECTION_RELOCATIONS] = {"relocations", sizeof(plan_relocation)},
    [PLAN_SECTION_TOKENIZER] = {"tokenizer", 1},
    [PLAN_SECTION_CHAT] = {"chat", 1},
    [PLAN_SECTION_CHOICES] = {"choices", 1},
    [PLAN_SECTION_ANSWERS] = {"answers", 1},
    [PLAN_SECTION_CHECKS] = {"checks", sizeof(plan_check)},
    [PLAN_SECTION_SPLIT] = {"split", sizeof(plan_split)},
    [PLAN_SECTION_SHARE] = {"share", sizeof(plan_share)},
    [PLAN_SECTION_DRAFTING] = {"drafting", sizeof(plan_drafting)},
    [PLAN_SECTION_MOVABLES] = {"movables", sizeof(plan_movable)},
};

typedef struct {
    bool seen;
    const void *records;
    size_t count;
} found_section;

static bool is_zero(const char *data, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (data[i] != 0)
            return false;
    }
    return true;
}

static moec_status resize_records(moec_arena *arena, const plan_section *section,
                                  found_section *found, moec_error *err)
{
    const char *name = section_kinds[section->kind].name;
    size_t known_bytes = section_kinds[section->kind].record_bytes;
    if (known_bytes == 1)
        return plan_damaged(err, "the %s section has records, not bytes", name);
    char *resized = arena_allocate(arena, section->count * known_bytes);
    if (!resized)
        return moec_out_of_memory(err);
    size_t shared_bytes = MOEC_MIN(known_bytes, section->record_bytes);
    for (size_t i = 0; i < section->count; i++) {
        const char *record = (const char *)found->records + i * section->record_bytes;
        if (!is_zero(record + shared_bytes, section->record_bytes - shared_bytes))
            return plan_too_new(err, "record %zu of its %s section uses unknown fields", i, name);
        memcpy(resized + i * known_bytes, record, shared_bytes);
    }
    found->records = resized;
    return MOEC_OK;
}

static moec_status take_section(plan_file *plan, const char *metadata, const plan_section *section,
                                found_section *found, moec_error *err)
{
    const char *name = section_kinds[section->kind].name;
    if (found->seen)
        return plan_damaged(err, "it has two %s sections", name);
    found->seen = true;
    if (section->count == 0)
        return MOEC_OK;
    uint64_t limit = plan->header.metadata_bytes;
    if (section->record_bytes == 0 || section->offset > limit ||
        section->count > (limit - section->offset) / section->record_bytes)
        return plan_damaged(err, "the %s section ends past the metadata's %" PRIu64 " bytes", name,
                            limit);
    if (section->offset % PLAN_SECTION_ALIGNMENT != 0)
        return plan_damaged(err, "the %s section starts at %" PRIu64 ", not a multiple of %d", name,
                            section->offset, PLAN_SECTION_ALIGNMENT);
    found->records = metadata + section->offset;
    found->count = section->count;
    if (section->record_bytes == section_kinds[section->kind].record_bytes)
        return MOEC_OK;
    return resize_records(&plan->arena, section, found, err);
}

static plan_blob blob_of(found_section found)
{
    return (plan_blob){found.records, found.count};
}

static void point_at_sections(plan_file *plan, const found_section *found)
{
    plan->model = found[PLAN_SECTION_MODEL].records;
    plan->strings = found[PLAN_SECTION_STRINGS].records;
    plan->string_bytes = found[PLAN_SECTION_STRINGS].count;
    plan->extents = found[PLAN_SECTION_EXTENTS].records;
    plan->extent_count = found[PLAN_SECTION_EXTENTS].count;
    plan->buffers = found[PLAN_SECTION_BUFFERS].records;
    plan->buffer_count = found[PLAN_SECTION_BUFFERS].count;
    plan->kernels = found[PLAN_SECTION_KERNELS].records;
    plan->kernel_count = found[PLAN_SECTION_KERNELS].count;
    plan->programs = found[PLAN_SECTION_PROGRAMS].records;
    plan->program_count = found[PLAN_SECTION_PROGRAMS].count;
    plan->launches = found[PLAN_SECTION_LAUNCHES].records;
    plan->launch_count = found[PLAN_SECTION_LAUNCHES].count;
    plan->relocations = found[PLAN_SECTION_RELOCATIONS].records;
    plan->relocation_count = found[PLAN_SECTION_RELOCATIONS].count;
    plan->checks = found[PLAN_SECTION_CHECKS].records;
    plan->check_count = found[PLAN_SECTION_CHECKS].count;
    plan->share = (plan_share){.layers = plan->model->layers,
                               .moe_layers = plan->model->moe_layers,
                               .experts = plan->model->experts};
    if (found[PLAN_SECTION_SHARE].count > 0)
        plan->share = *(const plan_share *)found[PLAN_SECTION_SHARE].records;
    if (found[PLAN_SECTION_SPLIT].count > 0)
        plan->split = *(const plan_split *)found[PLAN_SECTION_SPLIT].records;
    plan->drafting = found[PLAN_SECTION_DRAFTING].records;
    plan->movables = found[PLAN_SECTION_MOVABLES].records;
    plan->movable_count = found[PLAN_SECTION_MOVABLES].count;
    plan->answer_bytes = blob_of(found[PLAN_SECTION_ANSWERS]);
    plan->cubins = blob_of(found[PLAN_SECTION_CUBINS]);
    plan->arguments = blob_of(found[PLAN_SECTION_ARGUMENTS]);
    plan->tokenizer = blob_of(found[PLAN_SECTION_TOKENIZER]);
    plan->chat = blob_of(found[PLAN_SECTION_CHAT]);
    plan->choices = blob_of(found[PLAN_SECTION_CHOICES]);
}

moec_status plan_find_sections(plan_file *plan, const char *metadata, moec_error *err)
{
    uint32_t section_count = plan->header.section_count;
    if (section_count > plan->header.metadata_bytes / sizeof(plan_section))
        return plan_damaged(err, "%u sections do not fit in %" PRIu64 " bytes of metadata",
                            section_count, plan->header.metadata_bytes);
    const plan_section *sections = (const plan_section *)metadata;
    found_section found[PLAN_SECTION_KINDS] = {0};
    for (uint32_t i = 0; i < section_count; i++) {
        uint32_t kind = sections[i].kind;
        if (kind < PLAN_SECTION_KINDS)
            MOEC_TRY(take_section(plan, metadata, &sections[i], &found[kind], err));
        else if (sections[i].flags & PLAN_SECTION_REQUIRED)
            return plan_too_new(err, "it requires a section of the unknown kind %u", kind);
    }
    if (found[PLAN_SECTION_MODEL].count != 1)
        return plan_damaged(err, "it describes %zu models, not 1", found[PLAN_SECTION_MODEL].count);
    point_at_sections(plan, found);
    return MOEC_OK;
}

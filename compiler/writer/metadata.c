/* Turns a module's tables into the plan's sections. */
#include <string.h>

#include "compiler/writer/outline.h"
#include "compiler/writer/parts.h"
#include "passes/backends/table.h"
#include "runtime/base/numbers.h"

/* What is not here is bytes or text. */
static const size_t record_sizes[PLAN_SECTION_KINDS] = {
    [PLAN_SECTION_MODEL] = sizeof(plan_model),
    [PLAN_SECTION_EXTENTS] = sizeof(plan_extent),
    [PLAN_SECTION_BUFFERS] = sizeof(plan_buffer),
    [PLAN_SECTION_KERNELS] = sizeof(plan_kernel),
    [PLAN_SECTION_PROGRAMS] = sizeof(plan_program),
    [PLAN_SECTION_LAUNCHES] = sizeof(plan_launch),
    [PLAN_SECTION_RELOCATIONS] = sizeof(plan_relocation),
    [PLAN_SECTION_CHECKS] = sizeof(plan_check),
    [PLAN_SECTION_SPLIT] = sizeof(plan_split),
    [PLAN_SECTION_SHARE] = sizeof(plan_share),
    [PLAN_SECTION_DRAFTING] = sizeof(plan_drafting),
    [PLAN_SECTION_MOVABLES] = sizeof(plan_movable),
};

/* Yields the offset at which the data lies. */
static size_t append_aligned(moec_bytes *section, const void *data, size_t size)
{
    bytes_extend(section, round_up(section->size, PLAN_SECTION_ALIGNMENT) - section->size);
    size_t offset = section->size;
    if (size > 0)
        bytes_append(section, data, size);
    return offset;
}

static plan_string add_string(moec_bytes *sections, const char *text)
{
    plan_string offset = (plan_string)sections[PLAN_SECTION_STRINGS].size;
    bytes_append(&sections[PLAN_SECTION_STRINGS], text, strlen(text) + 1);
    return offset;
}

static void add_kernel(moec_bytes *sections, const module_kernel *kernel)
{
    plan_kernel record = {.cubin_bytes = kernel->cubin.size,
                          .threads = kernel->threads,
                          .shared_bytes = kernel->shared_bytes,
                          .registers = kernel->registers,
                          .spill_bytes = kernel->spill_bytes};
    record.name = add_string(sections, kernel->name);
    record.symbol = add_string(sections, kernel->symbol);
    record.cubin_offset =
        append_aligned(&sections[PLAN_SECTION_CUBINS], kernel->cubin.data, kernel->cubin.size);
    bytes_append(&sections[PLAN_SECTION_KERNELS], &record, sizeof record);
}

static uint32_t record_count(const moec_bytes *sections, plan_section_kind kind)
{
    return (uint32_t)(sections[kind].size / MOEC_MAX(record_sizes[kind], 1));
}

static moec_status add_launch(moec_bytes *sections, const module_launch *launch, moec_error *err)
{
    plan_launch record = {.kind = launch->kind,
                          .dependency = launch->dependency,
                          .kernel = launch->kernel,
                          .grid = {launch->grid[0], launch->grid[1], launch->grid[2]},
                          .cluster_size = 1,
                          .argument_bytes = launch->argument_bytes,
                          .first_relocation = record_count(sections, PLAN_SECTION_RELOCATIONS),
                          .clock = launch->clock,
                          .most_blocks = launch->most_blocks,
                          .traffic = launch->traffic,
                          .use = launch->use,
                          .most_keys = launch->most_keys};
    record.argument_offset = (uint32_t)append_aligned(&sections[PLAN_SECTION_ARGUMENTS],
                                                      launch->arguments, launch->argument_bytes);
    for (uint32_t i = 0; i < launch->binding_count; i++) {
        const launch_binding *binding = &launch->bindings[i];
        if (binding->place.kind == OPERAND_NONE)
            continue;
        if (binding->place.kind != OPERAND_BUFFER)
            return moec_fail(err, MOEC_INTERNAL, "temporary %u was given no place in memory",
                             binding->place.index);
        plan_relocation relocation = {.kind = PLAN_RELOCATION_ADDRESS,
                                      .argument_offset = binding->argument_offset,
                                      .buffer = binding->place.index,
                                      .offset = binding->place.offset};
        bytes_append(&sections[PLAN_SECTION_RELOCATIONS], &relocation, sizeof relocation);
        record.relocation_count++;
    }
    bytes_append(&sections[PLAN_SECTION_LAUNCHES], &record, sizeof record);
    return MOEC_OK;
}

static moec_status add_launches(moec_bytes *sections, const module_program *program,
                                plan_program *out_record, moec_error *err)
{
    *out_record = outline_program(program);
    out_record->first_launch = record_count(sections, PLAN_SECTION_LAUNCHES);
    for (size_t i = 0; i < program->launches.count; i++)
        MOEC_TRY(add_launch(sections, &program->launches.items[i], err));
    return MOEC_OK;
}

static moec_status add_program(moec_bytes *sections, const module_program *program, moec_error *err)
{
    plan_program record;
    MOEC_TRY(add_launches(sections, program, &record, err));
    bytes_append(&sections[PLAN_SECTION_PROGRAMS], &record, sizeof record);
    return MOEC_OK;
}

static plan_string add_backend_names(moec_bytes *sections, const moec_module *module,
                                     const module_program *check)
{
    moec_bytes *strings = &sections[PLAN_SECTION_STRINGS];
    plan_string start = (plan_string)strings->size;
    for (size_t i = 0; i < moe_backend_count; i++) {
        bool is_run = false;
        IR_FOR_EACH_OP (op, program_function(module, check))
            is_run |= op->code == IR_EXPERTS &&
                      module_choice(module, check, op)->backend == moe_backends[i];
        if (is_run)
            bytes_format(strings, "%s%s", strings->size > start ? "," : "", moe_backends[i]->name);
    }
    bytes_extend(strings, 1);
    return start;
}

static moec_status add_check(moec_bytes *sections, const moec_module *module,
                             const module_program *check, moec_error *err)
{
    plan_check record = {.backends = add_backend_names(sections, module, check)};
    record.activation_bits = check->activation_bits;
    MOEC_TRY(add_launches(sections, check, &record.program, err));
    bytes_append(&sections[PLAN_SECTION_CHECKS], &record, sizeof record);
    return MOEC_OK;
}

static bool is_required(plan_section_kind kind)
{
    return kind != PLAN_SECTION_CHOICES && kind != PLAN_SECTION_ANSWERS &&
           kind != PLAN_SECTION_CHECKS;
}

static void add_whole(moec_bytes *sections, plan_section_kind kind, const moec_bytes *content)
{
    append_aligned(&sections[kind], content->data, content->size);
}

static void add_drafting(moec_bytes *sections, const plan_contents *contents)
{
    plan_drafting drafting = contents->module->drafting;
    drafting.name = add_string(sections, contents->draft_name ? contents->draft_name : "");
    drafting.sources = add_string(sections, contents->draft_name ? contents->draft_sources : "");
    bytes_append(&sections[PLAN_SECTION_DRAFTING], &drafting, sizeof drafting);
}

static moec_status fill_sections(moec_bytes *sections, const plan_contents *contents,
                                 const moec_bytes *extents, moec_error *err)
{
    const moec_module *module = contents->module;
    plan_model model = module->model;
    model.name = add_string(sections, contents->name);
    model.family = add_string(sections, contents->family);
    bytes_append(&sections[PLAN_SECTION_MODEL], &model, sizeof model);
    if (split_ranks(&module->options.split) > 1) {
        bytes_append(&sections[PLAN_SECTION_SPLIT], &module->options.split, sizeof(plan_split));
        bytes_append(&sections[PLAN_SECTION_SHARE], &module->share, sizeof module->share);
    }
    if (module->verifies_drafts)
        add_drafting(sections, contents);
    append_aligned(&sections[PLAN_SECTION_MOVABLES], module->movables.items,
                   module->movables.count * sizeof *module->movables.items);
    bytes_append(&sections[PLAN_SECTION_BUFFERS], module->buffers.items,
                 module->buffers.count * sizeof *module->buffers.items);
    for (size_t i = 0; i < module->kernels.count; i++)
        add_kernel(sections, &module->kernels.items[i]);
    for (size_t i = 0; i < module->programs.count; i++)
        MOEC_TRY(add_program(sections, &module->programs.items[i], err));
    for (size_t i = 0; contents->answers.size > 0 && i < module->checks.count; i++)
        MOEC_TRY(add_check(sections, module, &module->checks.items[i], err));
    add_whole(sections, PLAN_SECTION_ANSWERS, &contents->answers);
    add_whole(sections, PLAN_SECTION_EXTENTS, extents);
    add_whole(sections, PLAN_SECTION_TOKENIZER, contents->tokenizer);
    add_whole(sections, PLAN_SECTION_CHAT, contents->chat);
    add_whole(sections, PLAN_SECTION_CHOICES, contents->choices);
    for (int kind = 0; kind < PLAN_SECTION_KINDS; kind++)
        MOEC_TRY(bytes_check(&sections[kind], err));
    return MOEC_OK;
}

static moec_status join_sections(const moec_bytes *sections, moec_bytes *out_metadata,
                                 uint32_t *out_section_count, moec_error *err)
{
    plan_section table[PLAN_SECTION_KINDS] = {{0}};
    uint32_t count = 0;
    for (uint32_t kind = 0; kind < PLAN_SECTION_KINDS; kind++)
        if (sections[kind].size > 0)
            table[count++].kind = kind;
    bytes_extend(out_metadata, count * sizeof *table);
    for (uint32_t i = 0; i < count; i++) {
        plan_section_kind kind = table[i].kind;
        table[i].flags = is_required(kind) ? PLAN_SECTION_REQUIRED : 0;
        table[i].offset = append_aligned(out_metadata, sections[kind].data, sections[kind].size);
        table[i].count = record_count(sections, kind);
        table[i].record_bytes = MOEC_MAX(record_sizes[kind], 1);
    }
    MOEC_TRY(bytes_check(out_metadata, err));
    memcpy(out_metadata->data, table, count * sizeof *table);
    *out_section_count = count;
    return MOEC_OK;
}

moec_status build_metadata(const plan_contents *contents, const moec_bytes *extents,
                           moec_bytes *out_metadata, uint32_t *out_section_count, moec_error *err)
{
    moec_bytes sections[PLAN_SECTION_KINDS] = {{0}};
    moec_status status = fill_sections(sections, contents, extents, err);
    if (status == MOEC_OK)
        status = join_sections(sections, out_metadata, out_section_count, err);
    for (int kind = 0; kind < PLAN_SECTION_KINDS; kind++)
        bytes_free(&sections[kind]);
    return status;
}

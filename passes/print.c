/* A module as text, for --dump. */
#include <inttypes.h>

#include "passes/lower/backend.h"
#include "passes/passes.h"

static const char *const program_kinds[] = {
    "decode",       "prefill", "head",  "probe",         "sketched_head", "make_sketch",
    "place_chains", "accept",  "draft", "follow_decode", "follow_prefill"};
_Static_assert(MOEC_COUNT(program_kinds) == PLAN_PROGRAM_KINDS, "each kind has a name");
static const char *const roles[] = {
    "weights",       "scratch",       "step",         "page_tables", "slots",    "token_states",
    "logits",        "results",       "routing",      "clocks",      "counters", "masks",
    "cache",         "carried",       "state_places", "states",      "sketch",   "chains",
    "draft_updates", "hidden_states", "expert_cache", "exchange"};
_Static_assert(MOEC_COUNT(roles) == PLAN_BUFFER_ROLES, "each role has a name");

const char *program_kind_name(plan_program_kind kind)
{
    return program_kinds[kind];
}

static void print_model(const plan_model *model, moec_bytes *out)
{
    bytes_format(out, "model: %u layers, %u tokens, %u MoE layers with %u of %u experts, windows",
                 model->layers, model->vocabulary, model->moe_layers, model->experts_per_token,
                 model->experts);
    for (uint32_t kind = 0; kind < model->cache_kind_count; kind++)
        bytes_format(out, " %u", model->cache_kinds[kind].window);
    bytes_append_text(out, "\n");
}

static void print_weight(const stored_weight *weight, moec_bytes *out)
{
    static const char *const layouts[] = {"floats", "cpu", "strips"};
    bytes_format(out, "weight at %" PRIu64 ": %s, %d x %" PRIu64 " x %" PRIu64 " bytes,",
                 weight->offset, layouts[weight->layout], weight->experts, weight->units,
                 weight->unit_bytes);
    for (int i = 0; i < IR_MAX_MATRICES && weight->matrices[i]; i++)
        bytes_format(out, " @%s", weight->matrices[i]->name);
    if (weight->vector)
        bytes_format(out, " @%s", weight->vector->name);
    bytes_append_text(out, "\n");
}

static void print_buffer(const plan_buffer *buffer, size_t index, moec_bytes *out)
{
    static const char *const scales[PLAN_SCALES] = {
        "", "row", "head row", "slot", "page", "state", "sketch", "chain row", "expert slot"};
    bytes_format(out, "buffer %s#%zu: %" PRIu64 " bytes", roles[buffer->role], index,
                 buffer->fixed_bytes);
    if (buffer->scale != PLAN_SCALE_NONE)
        bytes_format(out, ", and %" PRIu64 " a %s", buffer->bytes_each, scales[buffer->scale]);
    bytes_append_text(out, "\n");
}

static void print_launch(const moec_module *module, const module_program *program,
                         const module_launch *launch, moec_bytes *out)
{
    static const char *const accesses[] = {
        [ACCESS_READS] = "", [ACCESS_READS_EARLY] = "early:", [ACCESS_WRITES] = "->"};
    if (launch->kind != PLAN_LAUNCH_KERNEL)
        bytes_format(out, "  %s", plan_collective_name(launch->kind));
    else
        bytes_format(out, "  %s#%u [%u,%u,%u]%s%s", module->kernels.items[launch->kernel].name,
                     launch->kernel, launch->grid[0], launch->grid[1], launch->grid[2],
                     launch->dependency == PLAN_OVERLAPS_PREVIOUS ? " overlaps" : "",
                     launch->use == PLAN_USE_ALWAYS ? "" : " optional");
    for (uint32_t i = 0; i < launch->binding_count; i++) {
        operand place = launch->bindings[i].place;
        const char *name = place.kind == OPERAND_TEMPORARY
                               ? program->temporaries.items[place.index].name
                               : roles[module->buffers.items[place.index].role];
        bytes_format(out, " %s%s#%u+%" PRIu64, accesses[launch->bindings[i].access], name,
                     place.index, place.offset);
    }
    bytes_append_text(out, "\n");
}

static void print_program(const moec_module *module, const module_program *program, moec_bytes *out)
{
    bytes_format(out, "program %s %d", program_kinds[program->kind], program->rows);
    if (program->kind != PLAN_PROGRAM_PROBE)
        bytes_format(out, " runs %s", program_function(module, program)->name);
    if (program->scratch_bytes > 0)
        bytes_format(out, " in %" PRIu64 " bytes of scratch", program->scratch_bytes);
    bytes_append_text(out, "\n");
    for (size_t i = 0; i < program->launches.count; i++)
        print_launch(module, program, &program->launches.items[i], out);
}

void module_print(const moec_module *module, moec_bytes *out_text)
{
    ir_print(&module->graph, out_text);
    if (module->model.vocabulary > 0)
        print_model(&module->model, out_text);
    for (size_t i = 0; i < module->choices.count; i++) {
        const moe_choice *choice = &module->choices.items[i];
        bytes_format(out_text, "layer %d, %s %d: %s\n", choice->layer, program_kinds[choice->phase],
                     choice->tokens, choice->backend->name);
    }
    for (size_t i = 0; i < module->weights.count; i++)
        print_weight(module->weights.items[i], out_text);
    for (size_t i = 0; i < module->buffers.count; i++)
        print_buffer(&module->buffers.items[i], i, out_text);
    for (size_t i = 0; i < module->programs.count; i++)
        print_program(module, &module->programs.items[i], out_text);
}

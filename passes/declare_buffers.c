#include "passes/passes.h"
#include "runtime/plan/movables.h"

static moec_status add_buffer(moec_module *module, plan_buffer buffer, moec_error *err)
{
    plan_buffer *entry = LIST_ADD(module->buffers);
    if (!entry)
        return moec_out_of_memory(err);
    *entry = buffer;
    return MOEC_OK;
}

static moec_status add_fixed_roles(moec_module *module, moec_error *err)
{
    const plan_model *model = &module->model;
    bool samples = split_is_last_stage(&module->options.split, module->rank);
    uint64_t vocabulary = samples ? model->vocabulary : 0;
    uint64_t vocabulary_words = vocabulary * 4;
    uint64_t routing_bytes = (uint64_t)model->moe_layers * model->experts_per_token * 4;
    /* Lowering sizes the clocks and counters, and the runtime the scratch and page tables. */
    plan_buffer buffers[PLAN_BUFFER_CACHE] = {
        [PLAN_BUFFER_WEIGHTS] = {.fixed_bytes = module->weight_bytes},
        [PLAN_BUFFER_STEP] = {.scale = PLAN_SCALE_ROWS,
                              .fixed_bytes = sizeof(step_header),
                              .bytes_each = sizeof(step_row)},
        [PLAN_BUFFER_SLOTS] = {.scale = PLAN_SCALE_SLOTS, .bytes_each = sizeof(step_slot)},
        [PLAN_BUFFER_TOKEN_STATES] = {.scale = PLAN_SCALE_SLOTS, .bytes_each = vocabulary_words},
        [PLAN_BUFFER_LOGITS] = {.scale = PLAN_SCALE_HEAD_ROWS, .bytes_each = vocabulary_words},
        [PLAN_BUFFER_RESULTS] = {.scale = PLAN_SCALE_HEAD_ROWS, .bytes_each = sizeof(step_result)},
        [PLAN_BUFFER_ROUTING] = {.scale = PLAN_SCALE_ROWS, .bytes_each = routing_bytes},
        [PLAN_BUFFER_MASKS] = {.scale = PLAN_SCALE_HEAD_ROWS,
                               .fixed_bytes = sizeof(step_masks),
                               .bytes_each = STEP_MASK_WORDS(vocabulary) * 4},
    };
    for (uint32_t role = 0; role < PLAN_BUFFER_CACHE; role++) {
        buffers[role].role = role;
        MOEC_TRY(add_buffer(module, buffers[role], err));
    }
    return MOEC_OK;
}

static moec_status add_cache(moec_module *module, const ir_state *cache, moec_error *err)
{
    uint64_t vectors = cache->kind == IR_ENTRIES   ? divide_up(PAGE_TOKENS, (uint64_t)cache->stride)
                       : cache->kind == IR_LATENTS ? PAGE_TOKENS
                                                   : 2 * (uint64_t)cache->heads * PAGE_TOKENS;
    plan_buffer pages = {
        .role = PLAN_BUFFER_CACHE,
        .scale = PLAN_SCALE_PAGES,
        .cache_kind = model_cache_kind(&module->model, cache),
        .bytes_each = vectors * ir_row_bytes(cache->type),
    };
    return add_buffer(module, pages, err);
}

static moec_status add_carried_rows(moec_module *module, const ir_state *carried, moec_error *err)
{
    plan_buffer rows = {PLAN_BUFFER_CARRIED, PLAN_SCALE_ROWS,
                        .bytes_each = ir_row_bytes(carried->type)};
    MOEC_TRY(add_buffer(module, rows, err));
    rows.bytes_each = ir_squares_row_bytes(carried->type);
    return rows.bytes_each > 0 ? add_buffer(module, rows, err) : MOEC_OK;
}

/* What a drafted row leaves. See DraftUpdate in templates/recurrent/state_rows.cuh, and for the CPU
 * passes/cpu/recurrence.c. */
static uint64_t draft_update_floats(const moec_module *module, const ir_recurrence *shape)
{
    uint64_t columns = (uint64_t)ir_recurrence_columns(shape);
    uint64_t heads = (uint64_t)shape->value_heads;
    uint64_t decays = (uint64_t)ir_recurrence_decays(shape);
    if (target_is_cpu(module->options.target))
        return 2 * columns + heads * (decays + 1);
    return columns +
           heads * ((uint64_t)(shape->key_size + shape->value_size) + round_up(decays, 4));
}

static moec_status add_recurrent(moec_module *module, const ir_op *op, moec_error *err)
{
    plan_buffer states = {PLAN_BUFFER_STATES, PLAN_SCALE_STATES,
                          .bytes_each = ir_row_bytes(ir_state_of(&module->graph, op)->type)};
    MOEC_TRY(add_buffer(module, states, err));
    plan_buffer updates = {PLAN_BUFFER_DRAFT_UPDATES, PLAN_SCALE_CHAIN_ROWS,
                           .bytes_each =
                               draft_update_floats(module, &op->as.recur) * sizeof(float)};
    return module->verifies_drafts ? add_buffer(module, updates, err) : MOEC_OK;
}

static moec_status add_hidden_states(moec_module *module, const ir_state *state, moec_error *err)
{
    uint64_t row_bytes = ir_row_bytes(state->type);
    plan_buffer latest = {PLAN_BUFFER_HIDDEN_STATES, PLAN_SCALE_SLOTS,
                          .bytes_each = CHAIN_MAX_ROWS * row_bytes};
    plan_buffer of_pages = {PLAN_BUFFER_HIDDEN_STATES, PLAN_SCALE_PAGES,
                            model_cache_kind(&module->model, state), .bytes_each = row_bytes};
    MOEC_TRY(add_buffer(module, latest, err));
    return add_buffer(module, of_pages, err);
}

/* Every rank has it at the same index, also one whose own layers are not recurrent. */
static moec_status add_state_places(moec_module *module, moec_error *err)
{
    plan_buffer places = {PLAN_BUFFER_STATE_PLACES, PLAN_SCALE_HEAD_ROWS,
                          .bytes_each = sizeof(state_places)};
    for (size_t i = 0; i < module->graph.states.count; i++)
        if (module->graph.states.items[i].kind == IR_RECURRENT)
            return add_buffer(module, places, err);
    return MOEC_OK;
}

/* Every rank has this too at the same index. */
static moec_status add_expert_cache(moec_module *module, moec_error *err)
{
    if (target_is_cpu(module->options.target) || module->model.moe_layers == 0)
        return MOEC_OK;
    expert_cache_layout layout =
        expert_cache_layout_of(module->movables.items, module->movables.count);
    return add_buffer(module,
                      (plan_buffer){PLAN_BUFFER_EXPERT_CACHE, PLAN_SCALE_EXPERT_SLOTS,
                                    .fixed_bytes = layout.slots, .bytes_each = sizeof(expert_slot)},
                      err);
}

/* pass_assign_memory sizes it. */
static moec_status add_exchange(moec_module *module, moec_error *err)
{
    const plan_split *split = &module->options.split;
    if (!split_talks_along(split, PLAN_AXIS_TENSOR) && !split_talks_along(split, PLAN_AXIS_REPLICA))
        return MOEC_OK;
    return add_buffer(module, (plan_buffer){PLAN_BUFFER_EXCHANGE}, err);
}

static moec_status add_state(moec_module *module, const ir_op *op, ir_id id, moec_error *err)
{
    if (id == IR_NONE || module->graph.states.items[id].buffer != 0)
        return MOEC_OK;
    ir_state *state = &module->graph.states.items[id];
    state->buffer = (uint32_t)module->buffers.count;
    switch (state->kind) {
    case IR_RECURRENT:
        return add_recurrent(module, op, err);
    case IR_KEYS_AND_VALUES:
    case IR_LATENTS:
    case IR_ENTRIES:
        return add_cache(module, state, err);
    case IR_HIDDEN_STATES:
        return add_hidden_states(module, state, err);
    default:
        return add_carried_rows(module, state, err);
    }
}

/* A state that only other ranks use gets no buffer here. */
static moec_status add_states(moec_module *module, const ir_function *function, moec_error *err)
{
    size_t first = module->buffers.count;
    IR_FOR_EACH_OP (op, function) {
        MOEC_TRY(add_state(module, op, op->state, err));
        MOEC_TRY(add_state(module, op, op->other_state, err));
    }
    for (size_t i = first; i < module->buffers.count; i++)
        module->buffers.items[i].is_of_draft = ir_is_draft_role(function->role);
    return MOEC_OK;
}

moec_status pass_declare_buffers(moec_module *module, moec_error *err)
{
    MOEC_TRY(add_fixed_roles(module, err));
    MOEC_TRY(add_state_places(module, err));
    MOEC_TRY(add_expert_cache(module, err));
    MOEC_TRY(add_exchange(module, err));
    for (int i = 0; i < module->graph.function_count; i++)
        MOEC_TRY(add_states(module, &module->graph.functions[i], err));
    plan_buffer chains = {PLAN_BUFFER_CHAINS, .fixed_bytes = sizeof(step_chains)};
    return module->verifies_drafts ? add_buffer(module, chains, err) : MOEC_OK;
}

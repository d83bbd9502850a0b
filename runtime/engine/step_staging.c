#include "runtime/engine/step_staging.h"

#include <stdlib.h>

#include "runtime/base/numbers.h"

static size_t step_bytes(uint32_t rows)
{
    return sizeof(step_header) + rows * sizeof(step_row);
}

moec_status step_staging_open(step_staging *self, const plan_file *plan, executor *device,
                              const engine_sizes *sizes, moec_error *err)
{
    *self = (step_staging){
        .plan = plan,
        .device = device,
        .sizes = *sizes,
        .clock_count = sizing_buffer_bytes(plan, sizes, PLAN_BUFFER_CLOCKS) / sizeof(uint64_t),
        .step = calloc(1, step_bytes(sizing_step_rows(sizes))),
        .chains_buffer = plan_find_buffer(plan, PLAN_BUFFER_CHAINS),
        .token_states = calloc(plan->model->vocabulary, sizeof *self->token_states),
    };
    if (!self->step || !self->token_states)
        return moec_out_of_memory(err);
    return masks_open(&self->masks, plan->model->vocabulary, sizes->head_rows, err);
}

void step_staging_close(step_staging *self)
{
    free(self->step);
    free(self->token_states);
    masks_close(&self->masks);
}

static moec_status write_slot(step_staging *self, sequence *owner, moec_error *err)
{
    if (owner->slot_is_written)
        return MOEC_OK;
    owner->slot_is_written = true;
    executor *device = self->device;
    const sampling_settings *sampling = &owner->sampling;
    MOEC_TRY(device->call->write(device, PLAN_BUFFER_SLOTS, owner->slot * sizeof(step_slot),
                                 &sampling->slot, sampling_slot_bytes(sampling), err));
    if (!sampling->slot.adjusts)
        return MOEC_OK;
    uint32_t vocabulary = self->plan->model->vocabulary;
    size_t bytes = vocabulary * sizeof *self->token_states;
    sampling_fill_states(sampling, &owner->tokens, owner->prompt_count, vocabulary,
                         self->token_states);
    return device->call->write(device, PLAN_BUFFER_TOKEN_STATES, owner->slot * bytes,
                               self->token_states, bytes, err);
}

/* Lifts the bans on stop tokens, before the first draw that may be one. It writes only the biases,
 * because the device owns the rest of the slot by now. */
static moec_status lift_bans(const step_staging *self, sequence *owner, moec_error *err)
{
    sampling_settings *sampling = &owner->sampling;
    size_t drawn = owner->tokens.count + owner->unread - owner->prompt_count;
    if (sampling->ban_count == 0 || drawn < owner->request.min_tokens)
        return MOEC_OK;
    sampling_lift_bans(sampling);
    size_t start = offsetof(step_slot, biases);
    return self->device->call->write(self->device, PLAN_BUFFER_SLOTS,
                                     owner->slot * sizeof(step_slot) + start, sampling->slot.biases,
                                     sampling_slot_bytes(sampling) - start, err);
}

/* The page-table buffer is i32 [kinds, slots, entries]. */
static uint64_t table_start(const step_staging *self, uint32_t kind, int slot)
{
    return ((uint64_t)kind * self->sizes.sequences + slot) * sizing_table_entries(&self->sizes);
}

static moec_status write_new_pages(step_staging *self, page_pool *pools, int slot, moec_error *err)
{
    executor *device = self->device;
    for (uint32_t kind = 0; kind < self->plan->model->cache_kind_count; kind++) {
        page_span *span = &pools[kind].spans[slot];
        uint32_t first = span->written_end;
        if (first == span->end)
            continue;
        span->written_end = span->end;
        MOEC_TRY(device->call->write(device, PLAN_BUFFER_PAGE_TABLES,
                                     (table_start(self, kind, slot) + first) * sizeof(int32_t),
                                     page_pool_table(&pools[kind], slot) + first,
                                     (span->end - first) * sizeof(int32_t), err));
    }
    return MOEC_OK;
}

/* From one decode step to the next the places seldom change, and then nothing is written. Each row
 * of a chain is a sequence to the device, and so has an entry. */
static moec_status write_state_places(step_staging *self, prefix_cache *cache,
                                      const step_choice *choice, moec_error *err)
{
    uint32_t count = 0;
    bool has_changed = false;
    for (const step_part *part = choice->parts; part < choice->parts + choice->part_count; part++) {
        state_places places =
            prefix_cache_place_states(cache, part->owner, part->first_position + part->row_count);
        for (uint32_t row = 0; row <= part->draft_count; row++, count++) {
            has_changed |= memcmp(&places, &self->places[count], sizeof places) != 0;
            self->places[count] = places;
        }
    }
    if (!has_changed && count <= self->known_places)
        return MOEC_OK;
    self->known_places = count;
    return self->device->call->write(self->device, PLAN_STATE_PLACES_INDEX, 0, self->places,
                                     count * sizeof(state_places), err);
}

moec_status step_staging_write_sequences(step_staging *self, prefix_cache *cache,
                                         const step_choice *choice, moec_error *err)
{
    for (uint32_t index = 0; index < choice->part_count; index++) {
        sequence *owner = choice->parts[index].owner;
        MOEC_TRY(write_slot(self, owner, err));
        MOEC_TRY(lift_bans(self, owner, err));
        MOEC_TRY(write_new_pages(self, cache->pools, owner->slot, err));
    }
    return cache->has_states ? write_state_places(self, cache, choice, err) : MOEC_OK;
}

static bool makes_up_tokens(const step_staging *self)
{
    return self->forcing.text_routing || self->forcing.forces_acceptance;
}

/* To force the routing of real text, an answer's tokens go in as a run of ids that starts anywhere
 * (see PLAN_WEIGHTS_DRIFTING). Other forced runs get scattered ids, because a random draft model
 * often repeats one token, whose rows would then share all their experts. */
static int token_at(const step_staging *self, const sequence *owner, uint32_t position)
{
    if (makes_up_tokens(self) && position >= owner->prompt_count) {
        uint64_t id = mix_bits(owner->id) / 2 + position;
        return (int)((self->forcing.text_routing ? id : mix_bits(id)) %
                     self->plan->model->vocabulary);
    }
    return position < owner->tokens.count ? owner->tokens.ids[position] : STEP_LAST_TOKEN;
}

static void add_rows(step_staging *self, const page_pool *pools, const step_part *part)
{
    step_header *step = self->step;
    const sequence *owner = part->owner;
    uint32_t kind_count = self->plan->model->cache_kind_count;
    step_sequence *entry = &step->sequences[step->sequence_count++];
    *entry = (step_sequence){
        .first_row = step->row_count,
        .row_count = (int)part->row_count,
        .first_position = (int)part->first_position,
    };
    for (uint32_t kind = 0; kind < kind_count; kind++)
        entry->page_table[kind] = (int)table_start(self, kind, owner->slot);

    for (uint32_t offset = 0; offset < part->row_count; offset++) {
        uint32_t position = part->first_position + offset;
        step_row *row = (step_row *)(step + 1) + step->row_count++;
        *row = (step_row){token_at(self, owner, position), (int)position, owner->slot,
                          offset < part->cache_only_rows ? STEP_CACHE_ONLY : 0};
        for (uint32_t kind = 0; kind < kind_count; kind++) {
            int32_t page = page_pool_table(&pools[kind], owner->slot)[position / PAGE_TOKENS];
            row->cache_place[kind] = page * PAGE_TOKENS + (int)(position % PAGE_TOKENS);
        }
    }
}

moec_status step_staging_write_rows(step_staging *self, const page_pool *pools,
                                    const step_choice *choice, moec_error *err)
{
    step_header *step = self->step;
    step->row_count = 0;
    step->sequence_count = 0;
    for (uint32_t index = 0; index < choice->part_count; index++)
        add_rows(self, pools, &choice->parts[index]);
    /* Prefill attention finds its work from the last sequence, so there must be one. */
    if (choice->part_count == 0 && choice->uses_prefill_body)
        step->sequences[step->sequence_count++] = (step_sequence){0};
    return self->device->call->write(self->device, PLAN_BUFFER_STEP, 0, step,
                                     step_bytes(choice->row_count), err);
}

static void fill_tokens(const step_staging *self, const step_part *part, step_chain *chain)
{
    const sequence *owner = part->owner;
    chain->tokens[0] = token_at(self, owner, part->first_position);
    chain->starts_with_last_token = chain->tokens[0] == STEP_LAST_TOKEN;
    for (uint32_t index = 1; index < MOEC_COUNT(chain->tokens); index++)
        chain->tokens[index] = makes_up_tokens(self)
                                   ? token_at(self, owner, part->first_position + index)
                                   : owner->guesses[index - !chain->starts_with_last_token];
}

static step_chain describe_chain(const step_staging *self, const step_part *part, int first_row)
{
    const sequence *owner = part->owner;
    step_chain chain = {
        .slot = owner->slot,
        .target = self->step->head_rows[first_row].target,
        .position = (int)part->first_position,
        .is_unsure = owner->unsure > 0,
        .draft_count = (int)part->draft_count,
        .first_row = first_row,
    };
    for (uint32_t kind = 0; kind < self->plan->model->cache_kind_count; kind++)
        chain.page_table[kind] = (int)table_start(self, kind, owner->slot);
    fill_tokens(self, part, &chain);
    return chain;
}

moec_status step_staging_write_chains(step_staging *self, const step_choice *choice,
                                      moec_error *err)
{
    step_chains *all = &self->chains;
    all->chain_count = (int)choice->part_count;
    all->cache_kind_count = (int)self->plan->model->cache_kind_count;
    all->has_masks = self->step->has_masks;
    all->keeps_tokens = makes_up_tokens(self);
    all->is_forced = self->forcing.forces_acceptance;
    all->forced_chance = (unsigned)(self->forcing.acceptance * CHAIN_CERTAIN);
    all->forced_seed += all->is_forced;
    int first_row = 0;
    for (uint32_t index = 0; index < choice->part_count; index++) {
        all->chains[index] = describe_chain(self, &choice->parts[index], first_row);
        first_row += 1 + all->chains[index].draft_count;
    }
    size_t start = offsetof(step_chains, chain_count);
    size_t end = offsetof(step_chains, chains) + choice->part_count * sizeof(step_chain);
    return self->device->call->write(self->device, (uint32_t)self->chains_buffer, start,
                                     (const char *)all + start, end - start, err);
}

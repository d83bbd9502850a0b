#include "runtime/engine/scheduler.h"

#include "runtime/base/numbers.h"
#include "runtime/base/units.h"

enum {
    /* A sequence is admitted only if all can then grow by this much, which must not exceed a page.
     * Otherwise it would be paused at once, with its prompt computed for nothing. */
    HEADROOM_TOKENS = 8
};

moec_status scheduler_open(scheduler *self, const plan_file *plan, const engine_sizes *sizes,
                           uint32_t idle_limit, moec_error *err)
{
    *self = (scheduler){.sizes = *sizes, .stages = 1};
    TAILQ_INIT(&self->waiting);
    TAILQ_INIT(&self->running);
    return prefix_cache_open(&self->cache, plan, sizes, idle_limit, err);
}

void scheduler_close(scheduler *self)
{
    prefix_cache_close(&self->cache);
    drafter_close(&self->drafter);
}

void scheduler_add(scheduler *self, sequence *arrival)
{
    TAILQ_INSERT_TAIL(&self->waiting, arrival, queue_link);
    self->waiting_count++;
}

void scheduler_remove(scheduler *self, sequence *leaver)
{
    if (leaver->slot == NO_SLOT) {
        TAILQ_REMOVE(&self->waiting, leaver, queue_link);
        self->waiting_count--;
        return;
    }
    TAILQ_REMOVE(&self->running, leaver, queue_link);
    self->running_count--;
    prefix_cache_leave(&self->cache, leaver);
    self->slot_is_taken[leaver->slot] = false;
    leaver->slot = NO_SLOT;
}

static uint32_t prompt_rows_left(const sequence *candidate)
{
    return candidate->prefill_end - MOEC_MIN(candidate->computed, candidate->prefill_end);
}

static bool wants_one_row(const scheduler *self, const sequence *candidate)
{
    bool may_have_ended = candidate->unsure > 0 &&
                          candidate->computed + candidate->unsure + 1 >= candidate->token_limit;
    if (candidate->computed >= sequence_known_end(candidate) || may_have_ended ||
        (self->stages > 1 && candidate->unread > 0))
        return false;
    return prompt_rows_left(candidate) == 0 || self->sizes.prefill_rows == 0;
}

static bool wants_chunk(const scheduler *self, const sequence *candidate)
{
    return prompt_rows_left(candidate) > 0 && self->sizes.prefill_rows > 0;
}

/* Takes pages for as many of the next `rows` as there is room for, and returns how many. They come
 * after any drafts that may yet stand, which have their pages already. */
static uint32_t take_pages(scheduler *self, const sequence *owner, uint32_t rows)
{
    uint32_t start = owner->computed + owner->unsure;
    uint64_t end = (uint64_t)start + rows;
    for (uint32_t kind = 0; kind < self->cache.kind_count; kind++)
        end = MOEC_MIN(end, page_pool_reach(&self->cache.pools[kind], owner->slot));
    for (uint32_t kind = 0; kind < self->cache.kind_count; kind++)
        page_pool_extend(&self->cache.pools[kind], owner->slot, (uint32_t)end);
    return (uint32_t)end - start;
}

static sequence *pause_newest(scheduler *self)
{
    sequence *newest = TAILQ_LAST(&self->running, sequence_list);
    scheduler_remove(self, newest);
    newest->prefill_end = MOEC_MAX(newest->prefill_end, newest->computed);
    newest->paused_at = MOEC_MAX(newest->paused_at, newest->computed);
    newest->computed = 0;
    TAILQ_INSERT_HEAD(&self->waiting, newest, queue_link);
    self->waiting_count++;
    self->pauses++;
    return newest;
}

static void grow_running(scheduler *self)
{
    for (sequence *each = TAILQ_FIRST(&self->running); each; each = TAILQ_NEXT(each, queue_link)) {
        while (wants_one_row(self, each) && take_pages(self, each, 1) == 0) {
            if (pause_newest(self) == each)
                return;
        }
    }
}

static uint32_t pages_soon(const sequence *candidate)
{
    uint32_t known = sequence_known_end(candidate);
    uint32_t soon = MOEC_MIN(known + HEADROOM_TOKENS, candidate->token_limit - 1);
    return (uint32_t)divide_up(MOEC_MAX(known, soon), PAGE_TOKENS);
}

static bool pool_has_room(const scheduler *self, uint32_t kind, const sequence *newcomer)
{
    const page_pool *pool = &self->cache.pools[kind];
    uint64_t needed =
        pages_soon(newcomer) - prefix_cache_count_shared(&self->cache, newcomer, kind);
    for (sequence *each = TAILQ_FIRST(&self->running); each; each = TAILQ_NEXT(each, queue_link))
        needed += pool->spans[each->slot].end < pages_soon(each);
    return needed <= page_pool_spare(pool);
}

static bool can_admit(const scheduler *self, const sequence *newcomer)
{
    /* A paused sequence's last token may still be on its way from the slot that it lost. */
    if (self->running_count == self->sizes.sequences || newcomer->unread > 0)
        return false;
    for (uint32_t kind = 0; kind < self->cache.kind_count; kind++) {
        if (self->cache.pools[kind].shape.window == 0 && !pool_has_room(self, kind, newcomer))
            return false;
    }
    return true;
}

static void skip_cached_rows(scheduler *self, sequence *owner)
{
    uint32_t reached = MOEC_MAX(owner->computed, owner->paused_at);
    owner->computed = prefix_cache_skip(&self->cache, owner);
    /* What it finds again after a pause has been counted, as cached or as computed. */
    uint32_t saved = owner->computed - MOEC_MIN(reached, owner->computed);
    owner->cached_tokens += saved;
    self->cached_tokens += saved;
}

static void admit(scheduler *self, sequence *newcomer)
{
    scheduler_remove(self, newcomer);
    if (newcomer->admitted_at == 0)
        newcomer->admitted_at = monotonic_seconds();
    newcomer->slot = 0;
    while (self->slot_is_taken[newcomer->slot])
        newcomer->slot++;
    self->slot_is_taken[newcomer->slot] = true;
    newcomer->slot_is_written = false;
    TAILQ_INSERT_TAIL(&self->running, newcomer, queue_link);
    self->running_count++;
    skip_cached_rows(self, newcomer);
    for (uint32_t kind = 0; kind < self->cache.kind_count; kind++) {
        if (self->cache.pools[kind].shape.window == 0)
            page_pool_extend(&self->cache.pools[kind], newcomer->slot,
                             sequence_known_end(newcomer));
    }
}

static uint32_t add_part(scheduler *self, sequence *owner, uint32_t wanted, step_choice *choice)
{
    uint32_t rows = take_pages(self, owner, wanted);
    if (rows == 0)
        return 0;
    choice->parts[choice->part_count++] = (step_part){owner, owner->computed, rows};
    choice->row_count += rows;
    if (prompt_rows_left(owner) > 0)
        choice->prompt_row_count += rows;
    return rows;
}

/* The oldest prompt gets at least half of the rows. Before it takes the rest, prompts that fit
 * whole into the other half go along, so that a short one does not wait for a long one. */
static void add_chunks(scheduler *self, step_choice *choice)
{
    sequence *prompts[STEP_MAX_SEQUENCES];
    uint32_t reserved_rows[STEP_MAX_SEQUENCES];
    uint32_t count = 0;
    uint32_t room = self->sizes.prefill_rows - choice->row_count;
    uint32_t room_for_short = room / 2;
    for (sequence *each = TAILQ_FIRST(&self->running); each; each = TAILQ_NEXT(each, queue_link)) {
        if (!wants_chunk(self, each))
            continue;
        uint32_t left = prompt_rows_left(each);
        reserved_rows[count] = count > 0 && left <= room_for_short ? left : 0;
        room_for_short -= reserved_rows[count];
        room -= reserved_rows[count];
        prompts[count++] = each;
    }
    for (uint32_t index = 0; index < count; index++) {
        room += reserved_rows[index];
        room -= add_part(self, prompts[index], MOEC_MIN(room, prompt_rows_left(prompts[index])),
                         choice);
    }
}

/* The draft model's later runs then serve only the first sequences. */
static void put_longest_first(step_choice *choice)
{
    for (uint32_t index = 1; index < choice->part_count; index++) {
        step_part moved = choice->parts[index];
        uint32_t place = index;
        for (; place > 0 && choice->parts[place - 1].draft_count < moved.draft_count; place--)
            choice->parts[place] = choice->parts[place - 1];
        choice->parts[place] = moved;
    }
}

static void add_drafts(scheduler *self, step_choice *choice)
{
    draft_offer offers[STEP_MAX_SEQUENCES];
    for (uint32_t index = 0; index < choice->part_count; index++) {
        sequence *owner = choice->parts[index].owner;
        offers[index] = (draft_offer){owner, sequence_draft_room(owner)};
    }
    drafter_choose(&self->drafter, offers, choice->part_count);
    for (uint32_t index = 0; index < choice->part_count; index++) {
        step_part *part = &choice->parts[index];
        part->draft_count = take_pages(self, part->owner, 1 + offers[index].count) - 1;
        part->draft_grade = offers[index].grade;
        choice->draft_count += part->draft_count;
    }
    choice->row_count += choice->draft_count;
    put_longest_first(choice);
}

void scheduler_choose(scheduler *self, step_choice *out_choice)
{
    /* Prompts that came together find what the first of them has computed since. */
    for (sequence *each = TAILQ_FIRST(&self->running); each; each = TAILQ_NEXT(each, queue_link)) {
        if (prompt_rows_left(each) > 0)
            skip_cached_rows(self, each);
    }
    grow_running(self);
    while (self->waiting_count > 0 && can_admit(self, TAILQ_FIRST(&self->waiting)))
        admit(self, TAILQ_FIRST(&self->waiting));

    uint32_t single_rows = 0;
    uint32_t decoding = 0;
    bool has_chunks = false;
    for (sequence *each = TAILQ_FIRST(&self->running); each; each = TAILQ_NEXT(each, queue_link)) {
        single_rows += wants_one_row(self, each);
        has_chunks |= wants_chunk(self, each);
        decoding += !wants_chunk(self, each);
    }
    single_rows = MOEC_MIN(single_rows, (uint32_t)divide_up(decoding, self->stages));
    /* When the running sequences would crowd prompts out of a prefill body, the two take turns. */
    bool take_turns = has_chunks && single_rows > self->sizes.prefill_rows / 2;
    bool runs_chunks = has_chunks && !(take_turns && self->decode_is_owed);
    self->decode_was_owed = self->decode_is_owed;
    self->decode_is_owed = take_turns && runs_chunks;

    out_choice->uses_prefill_body = runs_chunks;
    out_choice->row_count = 0;
    out_choice->draft_count = 0;
    out_choice->prompt_row_count = 0;
    out_choice->part_count = 0;
    for (sequence *each = TAILQ_FIRST(&self->running); each; each = TAILQ_NEXT(each, queue_link)) {
        if (!self->decode_is_owed && out_choice->row_count < single_rows &&
            wants_one_row(self, each) && !(runs_chunks && each->unsure > 0))
            add_part(self, each, 1, out_choice);
    }
    if (runs_chunks)
        add_chunks(self, out_choice);
    else if (self->sizes.drafts.source != DRAFT_NONE && out_choice->part_count > 0)
        add_drafts(self, out_choice);
    out_choice->body_rows = out_choice->row_count;
}

void scheduler_put_off(scheduler *self, step_choice *choice)
{
    self->decode_is_owed = self->decode_was_owed;
    choice->row_count = 0;
    choice->prompt_row_count = 0;
    choice->part_count = 0;
}

void scheduler_advance(scheduler *self, const step_choice *choice)
{
    for (uint32_t index = 0; index < choice->part_count; index++) {
        sequence *owner = choice->parts[index].owner;
        owner->computed += choice->parts[index].row_count;
        owner->unsure += choice->parts[index].draft_count;
        prefix_cache_advance(&self->cache, owner);
    }
}

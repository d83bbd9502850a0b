#include "runtime/engine/drafts/drafter.h"

#include "runtime/base/numbers.h"

enum {
    SHORTEST_TRIAL_PERIOD = 8,
    LONGEST_TRIAL_PERIOD = 128,
};

/* A grade starts as if so many of its drafts had been judged, with these chances. */
static const double FIRST_JUDGED = 3;
static const double FIRST_MODEL_CHANCE = 0.7;
static const double FIRST_LOOKUP_CHANCES[DRAFT_GRADES] = {0.3, 0.5, 0.7, 0.8, 0.9};
/* Each chain leaves this much of what the earlier ones count. */
static const double MEMORY = 0.99;
/* Steps without drafts age the records faster, so that a few good trials outweigh them. */
static const double MEMORY_AT_TRIAL = 0.7;
/* A draft that is less likely to stand is left out, also where other sequences' are worth a row. */
static const double LEAST_CHANCE = 0.08;

/* Estimates this close are a tie, which the longer chain wins: it also gives more verdicts, and
 * keeps the length from wavering with the records' noise. */
static const double NEAR_TIE = 0.98;

_Static_assert(LOOKUP_SHORTEST_MATCH << (DRAFT_GRADES - 1) == LOOKUP_LONGEST_MATCH,
               "each match has a grade");

moec_status drafter_open(drafter *self, const plan_file *plan, const engine_sizes *sizes,
                         bool has_fixed_length, moec_error *err)
{
    *self = (drafter){*sizes, has_fixed_length, .trial_period = SHORTEST_TRIAL_PERIOD};
    for (int grade = 0; grade < DRAFT_GRADES; grade++) {
        double chance =
            sizes->drafts.source == DRAFT_MODEL ? FIRST_MODEL_CHANCE : FIRST_LOOKUP_CHANCES[grade];
        self->records[grade] = (draft_record){chance * FIRST_JUDGED, FIRST_JUDGED};
    }
    return sizes->drafts.source == DRAFT_NONE ? MOEC_OK : step_costs_open(&self->costs, plan, err);
}

void drafter_close(drafter *self)
{
    step_costs_close(&self->costs);
}

static void look_up(draft_offer *offer)
{
    sequence *owner = offer->owner;
    uint32_t match =
        lookup_guess(&owner->lookup, &owner->tokens, owner->guesses, MOEC_COUNT(owner->guesses));
    if (match == 0)
        offer->room = 0;
    while ((uint32_t)LOOKUP_SHORTEST_MATCH << (offer->grade + 1) <= match)
        offer->grade++;
}

typedef struct {
    step_shape shape;
    double tokens; /* That it is expected to give. */
} step_forecast;

/* Gives each offer up to `length` drafts. Unless `takes_unlikely`, it leaves those out. */
static step_forecast deal(const drafter *self, draft_offer *offers, uint32_t count, uint32_t length,
                          bool takes_unlikely)
{
    step_forecast step = {{.sequences = count}, .tokens = count};
    uint64_t positions = 0;
    for (draft_offer *offer = offers; offer < offers + count; offer++) {
        const draft_record *record = &self->records[offer->grade];
        double chance = 1;
        for (offer->count = 0; offer->count < MOEC_MIN(length, offer->room); offer->count++) {
            chance *= record->accepted / record->judged;
            if (chance < LEAST_CHANCE && !takes_unlikely)
                break;
            step.tokens += chance;
        }
        positions += offer->owner->computed;
        step.shape.drafts += offer->count;
        step.shape.drafting_sequences += offer->count > 0;
        if (self->sizes.drafts.source == DRAFT_MODEL)
            step.shape.passes = MOEC_MAX(step.shape.passes, offer->count);
    }
    step.shape.mean_position = (uint32_t)(positions / MOEC_MAX(count, 1));
    return step;
}

static bool fits(const drafter *self, step_forecast step)
{
    return step.shape.sequences + step.shape.drafts <= self->sizes.decode_rows;
}

static uint32_t best_length(const drafter *self, draft_offer *offers, uint32_t count)
{
    uint32_t best = 0;
    double best_rate = 0;
    for (uint32_t length = 0; length <= self->sizes.drafts.most_tokens; length++) {
        step_forecast step = deal(self, offers, count, length, self->has_fixed_length);
        if (!fits(self, step))
            break;
        double rate = step.tokens / step_costs_estimate(&self->costs, &self->sizes, step.shape);
        if (self->has_fixed_length || rate > (best > 0 ? NEAR_TIE : 1) * best_rate)
            best = length;
        best_rate = MOEC_MAX(best_rate, rate);
    }
    return best;
}

/* Gives one draft to the offer with the best grade, if it is time to. */
static void make_trial(drafter *self, draft_offer *offers, uint32_t count)
{
    draft_offer *chosen = NULL;
    for (draft_offer *offer = offers; offer < offers + count; offer++)
        if (offer->room > 0 && (!chosen || offer->grade > chosen->grade))
            chosen = offer;
    if (!chosen || count >= self->sizes.decode_rows || ++self->steps_without < self->trial_period)
        return;
    chosen->count = 1;
    self->steps_without = 0;
    self->trial_period = MOEC_MIN(2 * self->trial_period, LONGEST_TRIAL_PERIOD);
    self->records[chosen->grade].accepted *= MEMORY_AT_TRIAL;
    self->records[chosen->grade].judged *= MEMORY_AT_TRIAL;
}

void drafter_choose(drafter *self, draft_offer *offers, uint32_t count)
{
    for (uint32_t index = 0; self->sizes.drafts.source == DRAFT_LOOKUP && index < count; index++)
        if (offers[index].room > 0)
            look_up(&offers[index]);
    uint32_t length = best_length(self, offers, count);
    if (deal(self, offers, count, length, self->has_fixed_length).shape.drafts > 0)
        self->steps_without = 0;
    else if (!self->has_fixed_length)
        make_trial(self, offers, count);
}

void drafter_observe(drafter *self, uint32_t grade, uint32_t drafted, uint32_t accepted)
{
    draft_record *record = &self->records[grade];
    record->accepted = MEMORY * record->accepted + accepted;
    record->judged = MEMORY * record->judged + MOEC_MIN(accepted + 1, drafted);
    if (accepted > 0)
        self->trial_period = SHORTEST_TRIAL_PERIOD;
}

#include "runtime/engine/engine.h"

#include <math.h>

#include "runtime/base/numbers.h"
#include "runtime/base/units.h"
#include "runtime/engine/interface/boundary.h"

static const sequence_verdict CANCELLED = {.ended = true, .finish = MOERUN_FINISH_CANCELLED};

moerun_status moerun_submit(moerun_engine *engine, const moerun_request *request,
                            moerun_request_id *out_id, moerun_error *err)
{
    moec_error error;
    sequence *arrival = NULL;
    moec_status status =
        sequence_create(engine->plan, engine->info.context, request, &arrival, &error);
    if (status == MOEC_OK)
        status = inbox_submit(&engine->inbox, arrival, out_id, &error);
    if (status != MOEC_OK && arrival)
        sequence_free(arrival);
    return boundary_status(status, &error, err);
}

void moerun_cancel(moerun_engine *engine, moerun_request_id id)
{
    inbox_cancel(&engine->inbox, id);
}

bool moerun_has_work(moerun_engine *engine, int timeout_ms)
{
    return inbox_has_work(&engine->inbox, timeout_ms);
}

void moerun_wake(moerun_engine *engine)
{
    inbox_wake(&engine->inbox);
}

static void end_sequence(moerun_engine *engine, sequence *ended, sequence_verdict verdict,
                         const moec_error *cause)
{
    replicas_remove(&engine->replicas, ended);
    sequence_send_done(ended, verdict, cause);
    inbox_retire(&engine->inbox, ended);
    sequence_free(ended);
}

/* Ends the sequences in a queue. With a NULL `cause`, it ends only those that were cancelled. */
static void end_queue(moerun_engine *engine, const sequence_list *queue, sequence_verdict verdict,
                      const moec_error *cause)
{
    for (sequence *each = TAILQ_FIRST(queue), *next = NULL; each; each = next) {
        next = TAILQ_NEXT(each, queue_link);
        if (cause || each->cancelled)
            end_sequence(engine, each, verdict, cause);
    }
}

static void end_queues(moerun_engine *engine, sequence_verdict verdict, const moec_error *cause)
{
    for (uint32_t index = 0; index < engine->replicas.count; index++) {
        const scheduler *queues = &engine->replicas.items[index].scheduler;
        end_queue(engine, &queues->running, verdict, cause);
        end_queue(engine, &queues->waiting, verdict, cause);
    }
    end_queue(engine, &engine->replicas.lobby, verdict, cause);
}

static void take_mail(moerun_engine *engine)
{
    sequence_list arrivals;
    bool has_cancellations = inbox_take(&engine->inbox, &arrivals);
    for (sequence *each = TAILQ_FIRST(&arrivals), *next = NULL; each; each = next) {
        next = TAILQ_NEXT(each, queue_link);
        replicas_add(&engine->replicas, each);
    }
    if (has_cancellations)
        end_queues(engine, CANCELLED, NULL);
}

void engine_shut_down(moerun_engine *engine, moec_status status, const moec_error *cause)
{
    engine->failure = status;
    engine->failure_cause = *cause;
    engine->finished_steps = engine->queued_steps;
    inbox_refuse(&engine->inbox, status, cause);
    take_mail(engine);
    sequence_verdict failed = {.ended = true, .finish = MOERUN_FINISH_ERROR, .status = status};
    sequence_verdict verdict = status == MOEC_INTERRUPTED ? CANCELLED : failed;
    end_queues(engine, verdict, cause);
}

static moec_status queue_on_replica(moerun_engine *engine, uint32_t index, moec_error *err)
{
    replica *home = &engine->replicas.items[index];
    queued_step *next = replicas_step(&engine->replicas, index, engine->queued_steps);
    bool has_rows = next->choice.part_count > 0;
    if (!has_rows && !engine->replicas.share_experts)
        return MOEC_OK;
    next->is_sampled = index == 0 && has_rows && meter_wants(&engine->meter, &next->choice);
    next->reads_clocks = next->is_sampled && engine->meter.time_kernels;
    MOEC_TRY(queued_step_queue(next, &home->staging, &home->scheduler.cache, err));
    scheduler_advance(&home->scheduler, &next->choice);
    return MOEC_OK;
}

/* `out_queued` is false when no sequence has a row to run. */
static moec_status queue_step(moerun_engine *engine, bool *out_queued, moec_error *err)
{
    *out_queued = replicas_choose(&engine->replicas, engine->queued_steps);
    for (uint32_t index = 0; *out_queued && index < engine->replicas.count; index++)
        MOEC_TRY(queue_on_replica(engine, index, err));
    engine->queued_steps += *out_queued;
    return MOEC_OK;
}

static void make_masks(moerun_engine *engine, const queued_step *queued, uint32_t index,
                       sequence *owner, mask_batch *masks)
{
    moec_error cause;
    moec_status status = masks_add(masks, index, owner, &cause);
    if (status != MOEC_OK) {
        sequence_verdict failed = {.ended = true, .finish = MOERUN_FINISH_ERROR, .status = status};
        end_sequence(engine, owner, failed, &cause);
        return;
    }
    int32_t drafts[CHAIN_MAX_DRAFTS];
    uint32_t count = queued_step_drafts(queued, index, drafts);
    masks_add_drafts(masks, index, owner, drafts, count);
}

/* A mask depends on the token before it, so this comes after the step before has finished. The body
 * was queued earlier, and runs meanwhile. */
static moec_status send_masks(moerun_engine *engine, queued_step *queued, step_staging *shared,
                              moec_error *err)
{
    if (!queued->awaits_masks)
        return MOEC_OK;
    MOEC_TRY(queued_step_wait_for_drafts(queued, shared, err));
    masks_clear(&shared->masks);
    for (uint32_t index = 0; index < queued->slice_count; index++) {
        sequence *owner = queued_step_mask_owner(queued, index);
        if (owner)
            make_masks(engine, queued, index, owner, &shared->masks);
    }
    return queued_step_queue_masked_head(queued, shared, err);
}

static void count_chain(moerun_engine *engine, const step_part *part, uint32_t accepted)
{
    sequence *owner = part->owner;
    owner->unsure -= part->draft_count;
    owner->verify_steps++;
    owner->drafted_tokens += part->draft_count;
    engine->statistics.verify_steps++;
    engine->statistics.drafted_tokens += part->draft_count;
    drafter_observe(&engine->replicas.items[owner->replica].scheduler.drafter, part->draft_grade,
                    part->draft_count, accepted);
}

/* Takes the token of a task that samples, and then one for each draft that stands. */
static sequence_verdict deliver_tokens(moerun_engine *engine, const queued_step *finished,
                                       const step_staging *shared, uint32_t index,
                                       moec_error *cause)
{
    const step_part *part =
        &finished->choice.parts[finished->tasks[finished->slice_start + index].part];
    sequence *owner = part->owner;
    uint32_t accepted = queued_step_accepted(finished, index);
    if (part->draft_count > 0)
        count_chain(engine, part, accepted);
    for (uint32_t row = 0; !owner->cancelled; row++) {
        /* A token is an accepted draft if the row after it counts. */
        owner->accepted_tokens += row < accepted;
        engine->statistics.accepted_tokens += row < accepted;
        engine->statistics.decode_tokens += row < accepted;
        engine->statistics.output_tokens++;
        position_outcome outcome = queued_step_outcome(finished, shared, index + row);
        sequence_verdict verdict = sequence_take_token(owner, &outcome, cause);
        if (verdict.ended || row == accepted)
            return verdict;
        sequence_accept_draft(owner);
    }
    return CANCELLED;
}

static void deliver_slice(moerun_engine *engine, const queued_step *finished,
                          const step_staging *shared)
{
    for (uint32_t index = 0; index < finished->slice_count; index++) {
        const head_task *task = &finished->tasks[finished->slice_start + index];
        sequence *owner = finished->choice.parts[task->part].owner;
        if (!owner || task->purpose == HEAD_FILLS || task->purpose == HEAD_VERIFIES)
            continue;
        moec_error cause;
        sequence_verdict verdict = CANCELLED;
        if (task->purpose == HEAD_SAMPLES) {
            verdict = deliver_tokens(engine, finished, shared, index, &cause);
        } else if (!owner->cancelled) {
            position_outcome outcome = queued_step_outcome(finished, shared, index);
            verdict = sequence_take_score(owner, &outcome, &cause);
        }
        if (verdict.ended)
            end_sequence(engine, owner, verdict, &cause);
    }
}

static void sample_step(moerun_engine *engine, const queued_step *finished,
                        const step_staging *shared)
{
    step_sample sample = {
        .choice = &finished->choice,
        /* A step that scores in several slices counts as its body alone. */
        .programs = finished->slice_start == 0 ? finished->programs : *ONE_PROGRAM(finished->body),
        .routing = finished->routing,
        .refined_parts = finished->refined_parts,
        .has_expert_cache = engine->info.expert_slots > 0,
        .clocks = finished->clocks,
        .clock_count = finished->reads_clocks ? shared->clock_count : 0,
    };
    meter_add(&engine->meter, &sample);
}

/* What the replicas' parts of one step add up to. */
typedef struct {
    uint32_t rows;
    uint32_t prompt_rows;
    double queued_at;
    double finished_at;
} step_totals;

/* A step's time runs from when the device could start on it until its results are here. */
static void count_step(moerun_engine *engine, step_totals step)
{
    moerun_statistics *totals = &engine->statistics;
    double seconds = step.finished_at - MOEC_MAX(engine->finished_at, step.queued_at);
    engine->finished_at = step.finished_at;
    if (step.prompt_rows > 0) {
        totals->prefill_steps++;
        totals->prefill_tokens += step.prompt_rows;
        totals->prefill_seconds += seconds;
    } else {
        totals->decode_steps++;
        totals->decode_tokens += step.rows;
        totals->decode_seconds += seconds;
    }
}

static moec_status finish_step(moerun_engine *engine, queued_step *finished, step_staging *shared,
                               step_totals *step, moec_error *err)
{
    executor *device = shared->device;
    MOEC_TRY(device->call->wait(device, finished->mark, err));
    while (queued_step_has_more_slices(finished)) {
        deliver_slice(engine, finished, shared);
        MOEC_TRY(queued_step_queue_next_slice(finished, shared, err));
        MOEC_TRY(send_masks(engine, finished, shared, err));
        MOEC_TRY(device->call->wait(device, finished->mark, err));
    }
    step->finished_at = monotonic_seconds();
    step->queued_at = MOEC_MIN(step->queued_at, finished->queued_at);
    step->rows += finished->choice.row_count - finished->choice.draft_count;
    step->prompt_rows += finished->choice.prompt_row_count;
    deliver_slice(engine, finished, shared);
    if (finished->is_sampled)
        sample_step(engine, finished, shared);
    return MOEC_OK;
}

/* Reads the oldest step that is still on the device, if there is one. */
static moec_status finish_oldest_step(moerun_engine *engine, moec_error *err)
{
    if (engine->finished_steps == engine->queued_steps)
        return MOEC_OK;
    step_totals totals = {.queued_at = INFINITY};
    for (uint32_t index = 0; index < engine->replicas.count; index++) {
        queued_step *finished = replicas_step(&engine->replicas, index, engine->finished_steps);
        if (finished->choice.part_count > 0)
            MOEC_TRY(finish_step(engine, finished, &engine->replicas.items[index].staging, &totals,
                                 err));
    }
    engine->finished_steps++;
    count_step(engine, totals);
    return MOEC_OK;
}

static queued_step *newest_step(const moerun_engine *engine, uint32_t index)
{
    return replicas_step(&engine->replicas, index, engine->queued_steps - 1);
}

static bool head_has_more_slices(const moerun_engine *engine)
{
    bool has_more = false;
    for (uint32_t index = 0; index < engine->replicas.count; index++)
        has_more |= engine->finished_steps < engine->queued_steps &&
                    queued_step_has_more_slices(newest_step(engine, index));
    return has_more;
}

static moec_status send_newest_masks(moerun_engine *engine, moec_error *err)
{
    for (uint32_t index = 0; index < engine->replicas.count; index++)
        MOEC_TRY(send_masks(engine, newest_step(engine, index),
                            &engine->replicas.items[index].staging, err));
    return MOEC_OK;
}

static moec_status step(moerun_engine *engine, moec_error *err)
{
    MOEC_TRY(inbox_take_alarm(&engine->inbox, err));
    take_mail(engine);
    if (head_has_more_slices(engine))
        return finish_oldest_step(engine, err);
    bool has_queued = false;
    MOEC_TRY(queue_step(engine, &has_queued, err));
    /* With several stages, the tokens before the new rows have all been read. */
    if (has_queued && engine->replicas.depth > 2)
        MOEC_TRY(send_newest_masks(engine, err));
    if (!has_queued || engine->queued_steps - engine->finished_steps == engine->replicas.depth)
        MOEC_TRY(finish_oldest_step(engine, err));
    if (has_queued)
        MOEC_TRY(send_newest_masks(engine, err));
    /* With no sequence left, nobody may step again, and the device should be idle by then. */
    while (engine->finished_steps < engine->queued_steps &&
           !(engine->runs_ahead && replicas_have_sequences(&engine->replicas)))
        MOEC_TRY(finish_oldest_step(engine, err));
    return MOEC_OK;
}

static void count_replica(const scheduler *queues, moerun_statistics *statistics)
{
    statistics->running += queues->running_count;
    statistics->waiting += queues->waiting_count;
    statistics->pauses += queues->pauses;
    statistics->cached_tokens += queues->cached_tokens;
    for (uint32_t kind = 0; kind < queues->cache.kind_count; kind++) {
        const page_pool *pool = &queues->cache.pools[kind];
        statistics->total_pages += pool->shape.page_count;
        statistics->used_pages += pool->shape.page_count - page_pool_spare(pool);
        statistics->idle_pages += pool->idle_count;
    }
}

void engine_publish_statistics(moerun_engine *engine)
{
    moerun_statistics statistics = engine->statistics;
    statistics.waiting = engine->replicas.lobby_count;
    for (uint32_t index = 0; index < engine->replicas.count; index++)
        count_replica(&engine->replicas.items[index].scheduler, &statistics);
    inbox_publish(&engine->inbox, &statistics);
}

moerun_status moerun_step(moerun_engine *engine, moerun_error *err)
{
    if (engine->failure == MOEC_OK) {
        moec_error error;
        moec_status status = step(engine, &error);
        if (status != MOEC_OK)
            engine_shut_down(engine, status, &error);
        engine_publish_statistics(engine);
    }
    return boundary_status(engine->failure, &engine->failure_cause, err);
}

moerun_status moerun_run(moerun_engine *engine, moerun_error *err)
{
    moerun_status status = moerun_step(engine, err);
    while (status == MOERUN_OK && moerun_has_work(engine, 0))
        status = moerun_step(engine, err);
    return status;
}

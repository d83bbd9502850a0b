#include "runtime/engine/engine.h"

#include "runtime/base/numbers.h"
#include "runtime/base/units.h"
#include "runtime/engine/boundary.h"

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
    scheduler_remove(&engine->scheduler, ended);
    for (size_t index = 0; index < MOEC_COUNT(engine->flights); index++)
        flight_forget(&engine->flights[index], ended);
    sequence_send_done(ended, verdict, cause);
    inbox_retire(&engine->inbox, ended);
    sequence_free(ended);
}

static void end_cancelled(moerun_engine *engine, const sequence_list *queue)
{
    for (sequence *each = TAILQ_FIRST(queue), *next = NULL; each; each = next) {
        next = TAILQ_NEXT(each, queue_link);
        if (each->cancelled)
            end_sequence(engine, each, CANCELLED, NULL);
    }
}

static void end_all(moerun_engine *engine, const sequence_list *queue, sequence_verdict verdict,
                    const moec_error *cause)
{
    for (sequence *each = TAILQ_FIRST(queue), *next = NULL; each; each = next) {
        next = TAILQ_NEXT(each, queue_link);
        end_sequence(engine, each, verdict, cause);
    }
}

static void take_mail(moerun_engine *engine)
{
    sequence_list arrivals;
    bool has_cancellations = inbox_take(&engine->inbox, &arrivals);
    for (sequence *each = TAILQ_FIRST(&arrivals), *next = NULL; each; each = next) {
        next = TAILQ_NEXT(each, queue_link);
        scheduler_add(&engine->scheduler, each);
    }
    if (has_cancellations) {
        end_cancelled(engine, &engine->scheduler.running);
        end_cancelled(engine, &engine->scheduler.waiting);
    }
}

void engine_shut_down(moerun_engine *engine, moec_status status, const moec_error *cause)
{
    engine->failure = status;
    engine->failure_cause = *cause;
    engine->airborne = NULL;
    inbox_refuse(&engine->inbox, status, cause);
    take_mail(engine);
    sequence_verdict failed = {.ended = true, .finish = MOERUN_FINISH_ERROR, .status = status};
    sequence_verdict verdict = status == MOEC_INTERRUPTED ? CANCELLED : failed;
    end_all(engine, &engine->scheduler.running, verdict, cause);
    end_all(engine, &engine->scheduler.waiting, verdict, cause);
}

/* `out_queued` is NULL when no sequence has a row to run. */
static moec_status queue_step(moerun_engine *engine, flight **out_queued, moec_error *err)
{
    flight *next = &engine->flights[engine->airborne == &engine->flights[0] ? 1 : 0];
    *out_queued = NULL;
    scheduler_choose(&engine->scheduler, &next->choice);
    if (next->choice.part_count == 0)
        return MOEC_OK;
    next->is_sampled = meter_wants(&engine->meter, &next->choice);
    next->reads_clocks = next->is_sampled && engine->meter.time_kernels;
    MOEC_TRY(flight_queue(next, &engine->runway, engine->scheduler.cache.pools, err));
    scheduler_advance(&engine->scheduler, &next->choice);
    *out_queued = next;
    return MOEC_OK;
}

/* A mask depends on the token before it, so this comes after the step before has landed. The body
 * was queued earlier, and runs meanwhile. */
static moec_status send_masks(moerun_engine *engine, flight *queued, moec_error *err)
{
    if (!queued || !queued->awaits_masks)
        return MOEC_OK;
    mask_batch *masks = &engine->runway.masks;
    masks_clear(masks);
    for (uint32_t index = 0; index < queued->slice_count; index++) {
        sequence *owner = flight_mask_owner(queued, index);
        moec_error cause;
        moec_status status = owner ? masks_add(masks, index, owner, &cause) : MOEC_OK;
        sequence_verdict failed = {.ended = true, .finish = MOERUN_FINISH_ERROR, .status = status};
        if (status != MOEC_OK)
            end_sequence(engine, owner, failed, &cause);
    }
    return flight_queue_masked_head(queued, &engine->runway, err);
}

static void deliver_slice(moerun_engine *engine, const flight *landed)
{
    for (uint32_t index = 0; index < landed->slice_count; index++) {
        const head_task *task = &landed->tasks[landed->slice_start + index];
        sequence *owner = landed->choice.parts[task->part].owner;
        if (!owner || task->purpose == HEAD_FILLS)
            continue;
        moec_error cause;
        position_outcome outcome = flight_outcome(landed, &engine->runway, index);
        sequence_verdict verdict = CANCELLED;
        if (!owner->cancelled && task->purpose == HEAD_SAMPLES) {
            verdict = sequence_take_token(owner, &outcome, &cause);
            engine->statistics.output_tokens++;
        } else if (!owner->cancelled) {
            verdict = sequence_take_score(owner, &outcome, &cause);
        }
        if (verdict.ended)
            end_sequence(engine, owner, verdict, &cause);
    }
}

/* A step's time runs from when the device could start on it until its results are here. */
static void count_step(moerun_engine *engine, const flight *landed, double now)
{
    moerun_statistics *totals = &engine->statistics;
    double seconds = now - MOEC_MAX(engine->landed_at, landed->queued_at);
    engine->landed_at = now;
    if (landed->choice.prompt_row_count > 0) {
        totals->prefill_steps++;
        totals->prefill_tokens += landed->choice.prompt_row_count;
        totals->prefill_seconds += seconds;
    } else {
        totals->decode_steps++;
        totals->decode_tokens += landed->choice.row_count;
        totals->decode_seconds += seconds;
    }
    if (!landed->is_sampled)
        return;
    step_sample sample = {
        .choice = &landed->choice,
        .body = landed->body,
        .head = landed->slice_start == 0 ? landed->head : EXECUTOR_NO_PROGRAM,
        .routing = landed->routing,
        .clocks = landed->clocks,
        .clock_count = landed->reads_clocks ? engine->runway.clock_count : 0,
    };
    meter_add(&engine->meter, &sample);
}

/* Reads the step that is still on the device, if there is one. */
static moec_status land_step(moerun_engine *engine, moec_error *err)
{
    flight *landed = engine->airborne;
    if (!landed)
        return MOEC_OK;
    engine->airborne = NULL;
    executor *device = engine->device;
    MOEC_TRY(device->call->wait(device, landed->mark, err));
    while (flight_has_more_slices(landed)) {
        deliver_slice(engine, landed);
        MOEC_TRY(flight_queue_next_slice(landed, &engine->runway, err));
        MOEC_TRY(send_masks(engine, landed, err));
        MOEC_TRY(device->call->wait(device, landed->mark, err));
    }
    double now = monotonic_seconds();
    deliver_slice(engine, landed);
    count_step(engine, landed, now);
    return MOEC_OK;
}

static moec_status step(moerun_engine *engine, moec_error *err)
{
    take_mail(engine);
    if (engine->airborne && flight_has_more_slices(engine->airborne))
        return land_step(engine, err);
    flight *queued = NULL;
    MOEC_TRY(queue_step(engine, &queued, err));
    MOEC_TRY(land_step(engine, err));
    MOEC_TRY(send_masks(engine, queued, err));
    engine->airborne = queued;
    /* With no sequence left, nobody may step again, and the device should be idle by then. */
    bool has_sequences = engine->scheduler.running_count + engine->scheduler.waiting_count > 0;
    return engine->runs_ahead && has_sequences ? MOEC_OK : land_step(engine, err);
}

void engine_publish_statistics(moerun_engine *engine)
{
    const scheduler *queues = &engine->scheduler;
    moerun_statistics *statistics = &engine->statistics;
    statistics->running = queues->running_count;
    statistics->waiting = queues->waiting_count;
    statistics->pauses = queues->pauses;
    statistics->cached_tokens = queues->cached_tokens;
    statistics->total_pages = 0;
    statistics->used_pages = 0;
    statistics->idle_pages = 0;
    for (uint32_t kind = 0; kind < queues->cache.kind_count; kind++) {
        const page_pool *pool = &queues->cache.pools[kind];
        statistics->total_pages += pool->shape.page_count;
        statistics->used_pages += pool->shape.page_count - page_pool_spare(pool);
        statistics->idle_pages += pool->idle_count;
    }
    inbox_publish(&engine->inbox, statistics);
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

#include "runtime/engine/inbox.h"

#include <time.h>

void inbox_open(inbox *self)
{
    *self = (inbox){.lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&self->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    TAILQ_INIT(&self->live);
    TAILQ_INIT(&self->arrivals);
}

void inbox_close(inbox *self)
{
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
}

moec_status inbox_submit(inbox *self, sequence *arrival, moerun_request_id *out_id, moec_error *err)
{
    pthread_mutex_lock(&self->lock);
    moec_status status = self->refusal;
    if (status == MOEC_OK) {
        arrival->id = ++self->last_id;
        if (out_id)
            *out_id = arrival->id;
        TAILQ_INSERT_TAIL(&self->live, arrival, live_link);
        TAILQ_INSERT_TAIL(&self->arrivals, arrival, queue_link);
        self->statistics.waiting++;
        pthread_cond_broadcast(&self->changed);
    } else {
        *err = self->refusal_cause;
    }
    pthread_mutex_unlock(&self->lock);
    return status;
}

void inbox_cancel(inbox *self, moerun_request_id id)
{
    pthread_mutex_lock(&self->lock);
    sequence *found = TAILQ_FIRST(&self->live);
    while (found && found->id != id)
        found = TAILQ_NEXT(found, live_link);
    if (found) {
        found->cancelled = true;
        self->has_cancellations = true;
    }
    pthread_mutex_unlock(&self->lock);
}

static struct timespec deadline_after(int milliseconds)
{
    struct timespec deadline = {0};
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    int64_t nanoseconds = deadline.tv_nsec + (int64_t)milliseconds * 1000000;
    deadline.tv_sec += nanoseconds / 1000000000;
    deadline.tv_nsec = nanoseconds % 1000000000;
    return deadline;
}

static void sleep_while_idle(inbox *self, int timeout_ms)
{
    struct timespec deadline = deadline_after(timeout_ms);
    int result = 0;
    while (result == 0 && TAILQ_EMPTY(&self->live) && !self->is_woken && !self->has_alarm) {
        result = timeout_ms < 0 ? pthread_cond_wait(&self->changed, &self->lock)
                                : pthread_cond_timedwait(&self->changed, &self->lock, &deadline);
    }
    if (TAILQ_EMPTY(&self->live))
        self->is_woken = false;
}

bool inbox_has_work(inbox *self, int timeout_ms)
{
    pthread_mutex_lock(&self->lock);
    if (timeout_ms != 0)
        sleep_while_idle(self, timeout_ms);
    bool has_work = !TAILQ_EMPTY(&self->live) || self->has_alarm;
    pthread_mutex_unlock(&self->lock);
    return has_work;
}

void inbox_wake(inbox *self)
{
    pthread_mutex_lock(&self->lock);
    self->is_woken = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

bool inbox_take(inbox *self, sequence_list *out_arrivals)
{
    TAILQ_INIT(out_arrivals);
    pthread_mutex_lock(&self->lock);
    TAILQ_CONCAT(out_arrivals, &self->arrivals, queue_link);
    bool has_cancellations = self->has_cancellations;
    self->has_cancellations = false;
    pthread_mutex_unlock(&self->lock);
    return has_cancellations;
}

void inbox_retire(inbox *self, sequence *ended)
{
    pthread_mutex_lock(&self->lock);
    TAILQ_REMOVE(&self->live, ended, live_link);
    pthread_mutex_unlock(&self->lock);
}

void inbox_refuse(inbox *self, moec_status status, const moec_error *cause)
{
    pthread_mutex_lock(&self->lock);
    self->refusal = status;
    self->refusal_cause = *cause;
    self->has_alarm = false;
    pthread_mutex_unlock(&self->lock);
}

void inbox_raise_alarm(inbox *self, moec_status status, const moec_error *cause)
{
    pthread_mutex_lock(&self->lock);
    if (self->refusal == MOEC_OK) {
        self->refusal = status;
        self->refusal_cause = *cause;
        self->has_alarm = true;
        pthread_cond_broadcast(&self->changed);
    }
    pthread_mutex_unlock(&self->lock);
}

moec_status inbox_take_alarm(inbox *self, moec_error *err)
{
    pthread_mutex_lock(&self->lock);
    moec_status status = self->has_alarm ? self->refusal : MOEC_OK;
    if (self->has_alarm)
        *err = self->refusal_cause;
    self->has_alarm = false;
    pthread_mutex_unlock(&self->lock);
    return status;
}

void inbox_publish(inbox *self, const moerun_statistics *statistics)
{
    pthread_mutex_lock(&self->lock);
    self->statistics = *statistics;
    for (sequence *each = TAILQ_FIRST(&self->arrivals); each; each = TAILQ_NEXT(each, queue_link))
        self->statistics.waiting++;
    pthread_mutex_unlock(&self->lock);
}

moerun_statistics inbox_statistics(inbox *self)
{
    pthread_mutex_lock(&self->lock);
    moerun_statistics statistics = self->statistics;
    pthread_mutex_unlock(&self->lock);
    return statistics;
}

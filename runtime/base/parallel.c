#include "runtime/base/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>

typedef struct {
    parallel_job *job;
    void *context;
    size_t count;
    pthread_mutex_t lock; /* Guards the fields below. */
    size_t next_index;
    size_t failed_index;
    moec_status status;
    moec_error *err;
} job_queue;

typedef struct {
    job_queue *queue;
    int number;
    pthread_t thread;
} worker;

int parallel_processor_count(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

static bool take_index(job_queue *queue, size_t *out_index)
{
    pthread_mutex_lock(&queue->lock);
    bool found = queue->status == MOEC_OK && queue->next_index < queue->count;
    *out_index = queue->next_index++;
    pthread_mutex_unlock(&queue->lock);
    return found;
}

static void *work(void *argument)
{
    const worker *self = argument;
    job_queue *queue = self->queue;
    size_t index = 0;
    while (take_index(queue, &index)) {
        moec_error err = {{0}};
        moec_status status = queue->job(queue->context, index, self->number, &err);
        if (status == MOEC_OK)
            continue;
        pthread_mutex_lock(&queue->lock);
        if (queue->status == MOEC_OK || index < queue->failed_index) {
            queue->status = status;
            queue->failed_index = index;
            *queue->err = err;
        }
        pthread_mutex_unlock(&queue->lock);
    }
    return NULL;
}

moec_status parallel_run(parallel_job *job, void *context, size_t count, int workers,
                         moec_error *err)
{
    job_queue queue = {job, context, count, PTHREAD_MUTEX_INITIALIZER, .err = err};
    worker team[PARALLEL_MAX_WORKERS] = {{.queue = &queue}};
    int started = 1;
    while (started < workers && started < PARALLEL_MAX_WORKERS && (size_t)started < count) {
        team[started] = (worker){.queue = &queue, .number = started};
        if (pthread_create(&team[started].thread, NULL, work, &team[started]) != 0)
            break; /* Fewer threads do the same work. */
        started++;
    }
    work(&team[0]);
    for (int i = 1; i < started; i++)
        pthread_join(team[i].thread, NULL);
    pthread_mutex_destroy(&queue.lock);
    return queue.status;
}

#include "runtime/ranks/worker.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <time.h>

#include "runtime/base/numbers.h"

enum {
    ORDERLY_END_SECONDS = 20,
    ABORTED_END_SECONDS = 3,
};

/* The memory that a read fills. An entry without a size stands for a mark. */
typedef struct pending_mark {
    STAILQ_ENTRY(pending_mark) link;
    uint64_t mark;
    size_t size;
    char data[];
} pending_mark;

struct rank_worker {
    pthread_t thread;
    rank_link link;
    cuda_collectives collectives;
    atomic_bool is_aborted;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    moec_bytes posted; /* Messages, each with its payload. */
    bool is_ending;

    /* The rest belongs to the thread. */
    rank_greeting greeting;
    rank_options options;
    plan_file *part;
    plan_file view; /* This is the rank's part of the plan, or that part cut to its checks. */
    executor *device;
    STAILQ_HEAD(, pending_mark) pending_marks;
};

static moec_status open_device(rank_worker *self, moec_error *err)
{
    self->view = *self->part;
    if (self->greeting.runs_checks)
        MOEC_TRY(plan_cut_to_checks(self->part, &self->part->arena, &self->view, err));
    executor_options options = {self->options.device, self->options.threads,
                                self->greeting.no_overlap, &self->collectives};
    MOEC_TRY(cuda_executor_open(&self->view, &options, &self->device, err));
    MOEC_TRY(collectives_open(&self->collectives, &self->view.split, self->greeting.rank, err));
    rank_facts facts;
    memset(&facts, 0, sizeof facts);
    memcpy(facts.device_name, self->device->device_name, sizeof facts.device_name);
    facts.available_bytes = self->device->available_bytes;
    if (self->options.memory)
        facts.available_bytes = MOEC_MIN(facts.available_bytes, self->options.memory);
    facts.overhead = self->device->overhead;
    facts.host.is_apart = self->device->host.is_apart;
    facts.host.available_bytes = self->device->host.available_bytes;
    facts.machine = host_identify("");
    facts.ids = self->collectives.ids;
    link_send(&self->link, (message){MESSAGE_DONE, .payload_bytes = sizeof facts}, &facts);
    return MOEC_OK;
}

static bool report_progress(void *context, uint64_t done_bytes, uint64_t total_bytes)
{
    (void)total_bytes;
    rank_worker *self = context;
    link_send(&self->link, (message){MESSAGE_PROGRESS, .offset = (int64_t)done_bytes}, NULL);
    return !self->is_aborted;
}

static moec_status load(rank_worker *self, const message *head, const char *payload,
                        moec_error *err)
{
    rank_orders orders;
    if (head->payload_bytes != sizeof orders)
        return moec_fail(err, MOEC_INTERNAL, "the order to load has the wrong size");
    memcpy(&orders, payload, sizeof orders);
    self->collectives.ids = orders.ids;
    MOEC_TRY(sizing_load(self->device, &self->view, &orders.sizes, report_progress, self, err));
    link_send(&self->link, (message){MESSAGE_DONE}, NULL);
    return MOEC_OK;
}

static moec_status queue_read_or_mark(rank_worker *self, const message *head, moec_error *err)
{
    executor *device = self->device;
    pending_mark *added = malloc(sizeof *added + head->read_bytes);
    if (!added)
        return moec_out_of_memory(err);
    added->size = head->read_bytes;
    STAILQ_INSERT_TAIL(&self->pending_marks, added, link);
    if (added->size == 0)
        return device->call->mark(device, &added->mark, err);
    return device->call->read(device, (uint32_t)head->item, (uint64_t)head->offset, added->size,
                              added->data, err);
}

static moec_status answer_wait(rank_worker *self, moec_error *err)
{
    const pending_mark *mark = STAILQ_FIRST(&self->pending_marks);
    while (mark && mark->size > 0)
        mark = STAILQ_NEXT(mark, link);
    if (!mark)
        return moec_fail(err, MOEC_INTERNAL, "there is no mark to wait for");
    MOEC_TRY(self->device->call->wait(self->device, mark->mark, err));
    /* Collectives that were cut short leave nonsense, which must not look like an answer. */
    MOEC_TRY(collectives_check(&self->collectives, err));
    for (bool is_done = false; !is_done;) {
        pending_mark *first = STAILQ_FIRST(&self->pending_marks);
        STAILQ_REMOVE_HEAD(&self->pending_marks, link);
        is_done = first->size == 0;
        message head = {is_done ? MESSAGE_DONE : MESSAGE_DATA, .payload_bytes = first->size};
        link_send(&self->link, head, first->data);
        free(first);
    }
    return MOEC_OK;
}

static moec_status run(executor *device, const message *head, const char *payload, moec_error *err)
{
    program_list programs = {0};
    memcpy(&programs, payload, MOEC_MIN(head->payload_bytes, sizeof programs));
    if (head->payload_bytes != sizeof programs || programs.count > EXECUTOR_MAX_PROGRAMS)
        return moec_fail(err, MOEC_INTERNAL, "a list of programs is malformed");
    return device->call->run(device, &programs, err);
}

static moec_status obey(rank_worker *self, const message *head, const char *payload,
                        moec_error *err)
{
    executor *device = self->device;
    switch (head->kind) {
    case MESSAGE_LOAD:
        return load(self, head, payload, err);
    case MESSAGE_WRITE:
        return device->call->write(device, (uint32_t)head->item, (uint64_t)head->offset, payload,
                                   head->payload_bytes, err);
    case MESSAGE_RUN:
        return run(device, head, payload, err);
    case MESSAGE_READ:
    case MESSAGE_MARK:
        return queue_read_or_mark(self, head, err);
    case MESSAGE_WAIT:
        return answer_wait(self, err);
    default:
        return moec_fail(err, MOEC_INTERNAL, "message %u is not for a rank", head->kind);
    }
}

static moec_status obey_all(rank_worker *self, const moec_bytes *mail, moec_error *err)
{
    MOEC_TRY(bytes_check(mail, err));
    for (size_t at = 0; at < mail->size && !self->is_aborted;) {
        message head;
        memcpy(&head, mail->data + at, sizeof head);
        MOEC_TRY(obey(self, &head, mail->data + at + sizeof head, err));
        at += sizeof head + head.payload_bytes;
    }
    return MOEC_OK;
}

/* Swaps `mail` for the messages that were posted. Returns false when there will be no more. */
static bool take_mail(rank_worker *self, moec_bytes *mail)
{
    bytes_truncate(mail, 0);
    pthread_mutex_lock(&self->lock);
    while (self->posted.size == 0 && !self->posted.failed && !self->is_ending)
        pthread_cond_wait(&self->changed, &self->lock);
    moec_bytes taken = self->posted;
    self->posted = *mail;
    *mail = taken;
    bool goes_on = !self->is_ending || taken.size > 0;
    pthread_mutex_unlock(&self->lock);
    return goes_on;
}

/* After a failure it keeps its device until it is ended. Otherwise its neighbours would fail too,
 * and the front end might blame one of them. */
static void *work(void *context)
{
    rank_worker *self = context;
    moec_error error;
    moec_bytes mail = {0};
    moec_status status = open_device(self, &error);
    while (status == MOEC_OK && take_mail(self, &mail))
        status = obey_all(self, &mail, &error);
    if (status != MOEC_OK)
        link_send_failure(&self->link, status, &error);
    do
        bytes_free(&mail);
    while (take_mail(self, &mail));
    bytes_free(&mail);
    if (self->device)
        self->device->call->close(self->device);
    return NULL;
}

static void free_worker(rank_worker *self)
{
    for (pending_mark *each = STAILQ_FIRST(&self->pending_marks), *next = NULL; each; each = next) {
        next = STAILQ_NEXT(each, link);
        free(each);
    }
    plan_close(self->part);
    link_close(&self->link);
    bytes_free(&self->posted);
    free(self);
}

static moec_status start(rank_worker *self, const plan_file *plan, int socket, moec_error *err)
{
    MOEC_TRY(link_open(&self->link, socket, err));
    MOEC_TRY(plan_open_part(plan_part_of(plan, self->greeting.rank), &self->part, err));
    int cause = pthread_create(&self->thread, NULL, work, self);
    if (cause != 0)
        return moec_fail(err, MOEC_NO_MEMORY, "cannot start a thread: %s", strerror(cause));
    return MOEC_OK;
}

moec_status worker_start(const plan_file *plan, const rank_greeting *greeting,
                         const rank_options *options, int socket, rank_worker **out_worker,
                         moec_error *err)
{
    *out_worker = NULL;
    rank_worker *self = malloc(sizeof *self);
    if (!self)
        return moec_out_of_memory(err);
    *self = (rank_worker){
        .collectives = COLLECTIVES_AT_FIRST,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .greeting = *greeting,
        .options = *options,
    };
    STAILQ_INIT(&self->pending_marks);
    moec_status status = start(self, plan, socket, err);
    if (status == MOEC_OK)
        *out_worker = self;
    else
        free_worker(self);
    return status;
}

rank_link *worker_link(rank_worker *self)
{
    return &self->link;
}

void worker_post(rank_worker *self, const message *head, const moec_bytes *payload)
{
    pthread_mutex_lock(&self->lock);
    bytes_append(&self->posted, head, sizeof *head);
    bytes_append(&self->posted, bytes_text(payload), payload->size);
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

moec_status worker_check(rank_worker *self, moec_error *err)
{
    return collectives_check(&self->collectives, err);
}

static bool join_within(const rank_worker *self, int seconds)
{
    struct timespec deadline = {0};
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += seconds;
    return pthread_timedjoin_np(self->thread, NULL, &deadline) == 0;
}

static void abort_work(rank_worker *self)
{
    self->is_aborted = true;
    link_hang_up(&self->link);
    collectives_abort(&self->collectives);
}

void worker_end(rank_worker *self, bool is_orderly)
{
    if (!is_orderly)
        abort_work(self);
    pthread_mutex_lock(&self->lock);
    self->is_ending = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
    bool has_ended = is_orderly && join_within(self, ORDERLY_END_SECONDS);
    if (!has_ended) {
        abort_work(self);
        has_ended = join_within(self, ABORTED_END_SECONDS);
    }
    if (has_ended)
        free_worker(self);
    else /* NCCL cannot be interrupted while it connects. */
        pthread_detach(self->thread);
}

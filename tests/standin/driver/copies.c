#include "tests/standin/driver/copies.h"

#include <string.h>

#include "tests/standin/driver/launch.h"
#include "tests/standin/driver/memory.h"
#include "tests/standin/driver/races.h"

enum {
    MAX_COPIES = 512 /* In flight, for one thread. */
};

typedef struct {
    char data[STANDIN_COPY_BYTES];
    uint32_t shared_offset;
    uint32_t size;
    uint32_t group;
} pending_copy;

typedef struct {
    uint32_t started;
    uint32_t landed;
    uint32_t open_group;
    pending_copy copies[MAX_COPIES];
} copy_queue;

static copy_queue queues[MAX_THREADS];

void copies_forget(void)
{
    for (unsigned i = 0; i < machine.threads; i++) {
        queues[i].started = 0;
        queues[i].landed = 0;
    }
}

void copies_start(void *shared, const void *global, unsigned size, const void *site)
{
    copy_queue *queue = &queues[machine.thread];
    size_t offset = (uintptr_t)shared - (uintptr_t)machine.shared;
    if ((offset | (uintptr_t)global) % size != 0)
        launch_fault(site, "misaligned copy");
    if (offset >= machine.shared_bytes)
        launch_fault(site, "out of bounds: a copy to byte %td of %u bytes of shared memory",
                     (ptrdiff_t)offset, machine.shared_bytes);
    if (queue->started - queue->landed == MAX_COPIES)
        launch_fault(site, "the stand-in holds only %d copies for a thread", MAX_COPIES);

    pending_copy *copy = &queue->copies[queue->started++ % MAX_COPIES];
    *copy = (pending_copy){.shared_offset = offset, .size = size, .group = queue->open_group};
    if (global) {
        races_global_access(global, size, STANDIN_READ, site);
        memcpy(copy->data, global, size);
    }
    races_access(shared, size, STANDIN_COPY_IN_FLIGHT, site);
    memory_poison(shared, size);
}

void copies_commit(void)
{
    queues[machine.thread].open_group++;
}

void copies_wait(unsigned pending_groups)
{
    copy_queue *queue = &queues[machine.thread];
    for (; queue->landed != queue->started; queue->landed++) {
        const pending_copy *copy = &queue->copies[queue->landed % MAX_COPIES];
        if (queue->open_group - copy->group <= pending_groups)
            break;
        memcpy(machine.shared + copy->shared_offset, copy->data, copy->size);
        races_copy_landed(copy->shared_offset, copy->size);
    }
}

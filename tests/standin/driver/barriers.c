#include "tests/standin/driver/barriers.h"

#include <stdint.h>

#include "tests/standin/driver/races.h"

enum {
    MAX_BARRIERS = 64,
    BARRIER_BYTES = 8,
};

typedef struct {
    const void *address;
    unsigned arrivals;
    unsigned arrived;
    int bytes;
    unsigned phase;
    warp_times releasing; /* In the phase under way. */
    warp_times released;  /* In those before it. */
} barrier_state;

static barrier_state barriers[MAX_BARRIERS];
static unsigned barrier_count;
static bool moved;

void barriers_forget(void)
{
    barrier_count = 0;
}

bool barriers_have_moved(void)
{
    bool answer = moved;
    moved = false;
    return answer;
}

void barriers_start(const void *address, unsigned arrivals, const void *site)
{
    if (barrier_count == MAX_BARRIERS)
        launch_fault(site, "the stand-in holds only %d barriers", MAX_BARRIERS);
    if ((uintptr_t)address % BARRIER_BYTES != 0)
        launch_fault(site, "misaligned barrier");
    races_access(address, BARRIER_BYTES, STANDIN_WRITE, site);
    barriers[barrier_count++] = (barrier_state){address, arrivals};
}

static barrier_state *find(const void *address, const void *site)
{
    races_access(address, BARRIER_BYTES, STANDIN_READ, site);
    for (unsigned i = 0; i < barrier_count; i++)
        if (barriers[i].address == address)
            return &barriers[i];
    launch_fault(site, "a barrier is used before it is started");
}

void barriers_count(const void *address, unsigned arrivals, int bytes, const void *site)
{
    barrier_state *barrier = find(address, site);
    moved = true;
    barrier->arrived += arrivals;
    barrier->bytes += bytes;
    races_release(&barrier->releasing);
    if (barrier->arrived > barrier->arrivals)
        launch_fault(site, "a barrier has more than its %u arrivals", barrier->arrivals);
    if (barrier->arrived < barrier->arrivals || barrier->bytes != 0)
        return;
    barrier->arrived = 0;
    barrier->phase++;
    barrier->released = barrier->releasing;
}

int barriers_phase_has_ended(const void *address, unsigned parity, const void *site)
{
    const barrier_state *barrier = find(address, site);
    if (barrier->phase % 2 == parity)
        return false;
    races_acquire(&barrier->released);
    return true;
}

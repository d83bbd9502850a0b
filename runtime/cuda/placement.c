#include "runtime/cuda/placement.h"

#include <errno.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "runtime/base/units.h"

/* A device's node lies in a tmpfs too, but its contents do not. */
bool placement_can_map_file(const plan_file *plan)
{
    struct stat file;
    struct statfs system;
    return fstat(plan->descriptor, &file) == 0 && S_ISREG(file.st_mode) &&
           fstatfs(plan->descriptor, &system) == 0 && system.f_type == TMPFS_MAGIC;
}

static size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static moec_status map_weights(weight_placement *self, moec_error *err)
{
    const plan_file *plan = self->plan;
    uint64_t start = plan->start + PLAN_HEADER_BYTES;
    size_t lead = start % page_bytes();
    self->maps_file = placement_can_map_file(plan);
    self->mapping_bytes = lead + plan->header.weight_bytes;
    void *mapping = self->maps_file ? mmap(NULL, self->mapping_bytes, PROT_READ, MAP_SHARED,
                                           plan->descriptor, (off_t)(start - lead))
                                    : mmap(NULL, self->mapping_bytes, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        return moec_fail(err, MOEC_NO_MEMORY, "cannot map host memory for the weights: %s",
                         strerror(errno));
    self->mapping = mapping;
    self->host_weights = self->mapping + lead;
    return MOEC_OK;
}

/* The driver pins no page twice, so ranges that share one become one range. */
static void add_range(weight_placement *self, uint64_t offset, uint64_t bytes)
{
    size_t first = (size_t)(self->host_weights - self->mapping) + offset;
    char *start = self->mapping + first - first % page_bytes();
    if (self->range_count == 0 || self->ranges[self->range_count - 1].end < start)
        self->ranges[self->range_count++].start = start;
    self->ranges[self->range_count - 1].end = self->mapping + round_up(first + bytes, page_bytes());
}

/* Huge pages are quicker to fill, to pin and to reach. Outside the ranges they would be waste. */
static void ask_for_huge_pages(const weight_placement *self)
{
    madvise(self->mapping, self->mapping_bytes, MADV_NOHUGEPAGE);
    for (const pinned_range *range = self->ranges; range < self->ranges + self->range_count;
         range++)
        madvise(range->start, (size_t)(range->end - range->start), MADV_HUGEPAGE);
}

moec_status placement_open(weight_placement *self, moec_error *err)
{
    const plan_file *plan = self->plan;
    if (hosting_weight_bytes(plan, self->hosting) == 0)
        return MOEC_OK;
    self->ranges = calloc(plan->movable_count, sizeof *self->ranges);
    if (!self->ranges)
        return moec_out_of_memory(err);
    MOEC_TRY(map_weights(self, err));
    for (const plan_movable *each = plan->movables; each < plan->movables + plan->movable_count;
         each++)
        if (hosting_pieces(each, self->hosting) > 0)
            add_range(self, each->offset, hosting_pieces(each, self->hosting) * each->bytes_each);
    if (!self->maps_file)
        ask_for_huge_pages(self);
    return MOEC_OK;
}

void placement_close(weight_placement *self)
{
    for (size_t index = 0; index < self->range_count; index++)
        if (self->ranges[index].is_pinned)
            self->session->driver.cuMemHostUnregister(self->ranges[index].start);
    if (self->mapping)
        munmap(self->mapping, self->mapping_bytes);
    free(self->ranges);
}

placed_run placement_run_at(const weight_placement *self, uint64_t offset, uint64_t most_bytes)
{
    uint64_t freed_bytes = 0;
    for (size_t index = 0; self->mapping && index < self->plan->movable_count; index++) {
        const plan_movable *movable = &self->plan->movables[index];
        uint64_t end =
            movable->offset + hosting_pieces(movable, self->hosting) * movable->bytes_each;
        if (offset < movable->offset) {
            most_bytes = MOEC_MIN(most_bytes, movable->offset - offset);
            break;
        }
        if (offset < end)
            return (placed_run){MOEC_MIN(most_bytes, end - offset), self->host_weights + offset};
        freed_bytes += hosting_freed_bytes(movable, self->hosting);
    }
    return (placed_run){most_bytes, .on_card = self->card + offset - freed_bytes};
}

static moec_status pin_range(const weight_placement *self, pinned_range *range, moec_error *err)
{
    const cuda_driver *driver = &self->session->driver;
    unsigned flags = DRIVER_REGISTER_FOR_DEVICE | (self->maps_file ? DRIVER_REGISTER_READ_ONLY : 0);
    MOEC_TRY(CUDA_CALL(driver, err, cuMemHostRegister_v2, range->start,
                       (size_t)(range->end - range->start), flags));
    range->is_pinned = true;
    return CUDA_CALL(driver, err, cuMemHostGetDevicePointer_v2, &range->address, range->start, 0);
}

moec_status placement_pin(weight_placement *self, moec_error *err)
{
    moec_status status = MOEC_OK;
    for (size_t index = 0; index < self->range_count && status == MOEC_OK; index++)
        status = pin_range(self, &self->ranges[index], err);
    if (status != MOEC_OK)
        moec_error_prefix(err,
                          "cannot pin %s of the host's memory (a smaller --host-memory may work%s)",
                          size_in_words(hosting_weight_bytes(self->plan, self->hosting)).text,
                          self->maps_file ? ", or a plan that is not in tmpfs" : "");
    return status;
}

cuda_address placement_address(const weight_placement *self, uint64_t offset)
{
    placed_run run = placement_run_at(self, offset, 1);
    if (!run.on_host)
        return run.on_card;
    const pinned_range *range = self->ranges;
    while (range->end <= run.on_host)
        range++;
    return range->address + (uint64_t)(run.on_host - range->start);
}

#include "runtime/cuda/expert_cache.h"

#include <stdlib.h>

#include "runtime/base/units.h"

/* The buffer's contents, while they are made on the host. */
typedef struct {
    const cache_request *request;
    expert_cache_layout layout;
    expert_cache *header;
    expert_cache_layer *layers;
    expert_slot *slots;
    uint64_t copied_bytes;
} cache_image;

static uint64_t *addresses_of(const cache_image *image, uint32_t matrix, uint32_t layer)
{
    return (uint64_t *)((char *)image->header +
                        expert_cache_addresses(&image->layout, matrix, layer));
}

static void describe_matrix(const cache_image *image, const plan_movable *movable)
{
    const weight_placement *placement = image->request->placement;
    expert_cache_layer *layer = &image->layers[movable->layer];
    layer->on_host[movable->kind] = placement_address(placement, movable->offset);
    layer->bytes[movable->kind] = movable->bytes_each;
    layer->host_experts = (int)hosting_pieces(movable, placement->hosting);
    uint64_t *addresses = addresses_of(image, movable->kind, movable->layer);
    for (uint32_t expert = 0; expert < movable->count + movable->shared; expert++)
        addresses[expert] =
            placement_address(placement, movable->offset + expert * movable->bytes_each);
}

static void deal_slots(const cache_image *image)
{
    expert_cache *header = image->header;
    int dealt = 0;
    for (int expert = 0; expert < header->pitch; expert++)
        for (int layer = 0; layer < header->layer_count && dealt < header->slot_count; layer++)
            if (expert < image->layers[layer].host_experts)
                image->slots[dealt++] =
                    (expert_slot){EXPERT_LOADED, layer * header->pitch + expert};
}

static moec_status fill_slots(cache_image *image, const plan_movable *movable, moec_error *err)
{
    const weight_placement *placement = image->request->placement;
    const cuda_session *session = placement->session;
    const expert_cache *header = image->header;
    for (int slot = 0; slot < header->slot_count; slot++) {
        int entry = image->slots[slot].entry;
        if (entry / header->pitch != (int)movable->layer)
            continue;
        uint64_t offset = movable->offset + (uint64_t)(entry % header->pitch) * movable->bytes_each;
        uint64_t address = header->first_slot[movable->kind] + (uint64_t)slot * header->slot_bytes;
        addresses_of(image, movable->kind, 0)[entry] = address;
        image->copied_bytes += movable->bytes_each;
        MOEC_TRY(CUDA_CALL(&session->driver, err, cuMemcpyHtoDAsync_v2, address,
                           placement->host_weights + offset, movable->bytes_each, session->stream));
    }
    return MOEC_OK;
}

static moec_status fill(cache_image *image, double *out_bytes_per_s, moec_error *err)
{
    const plan_file *plan = image->request->placement->plan;
    const cuda_session *session = image->request->placement->session;
    for (size_t index = 0; index < plan->movable_count; index++)
        if (plan->movables[index].kind != PLAN_MOVABLE_TABLE)
            describe_matrix(image, &plan->movables[index]);
    deal_slots(image);
    double start = monotonic_seconds();
    for (size_t index = 0; index < plan->movable_count; index++)
        if (plan->movables[index].kind != PLAN_MOVABLE_TABLE)
            MOEC_TRY(fill_slots(image, &plan->movables[index], err));
    MOEC_TRY(CUDA_CALL(&session->driver, err, cuStreamSynchronize, session->stream));
    *out_bytes_per_s = (double)image->copied_bytes / (monotonic_seconds() - start);
    return MOEC_OK;
}

moec_status cuda_fill_expert_cache(const cache_request *request, double *out_bytes_per_s,
                                   moec_error *err)
{
    const plan_file *plan = request->placement->plan;
    expert_cache_layout layout = expert_cache_layout_of(plan->movables, plan->movable_count);
    uint32_t slot_count = hosting_slots(plan, request->placement->hosting);
    size_t bytes = layout.slots + slot_count * sizeof(expert_slot);
    char *data = calloc(1, bytes);
    if (!data)
        return moec_out_of_memory(err);
    cache_image image = {request, layout, (expert_cache *)data,
                         (expert_cache_layer *)(data + layout.layers),
                         (expert_slot *)(data + layout.slots)};
    *image.header = (expert_cache){
        .time = EXPERT_LOADED + 1,
        .first_slot = {request->first_slot + layout.slot_offsets[0],
                       request->first_slot + layout.slot_offsets[1]},
        .slot_bytes = layout.slot_bytes,
        .slot_count = (int)slot_count,
        .layer_count = (int)layout.layer_count,
        .pitch = (int)layout.pitch,
    };
    moec_status status = fill(&image, out_bytes_per_s, err);
    if (status == MOEC_OK)
        status = staging_queue_write(request->staging, request->buffer, data, bytes, err);
    free(data);
    return status;
}

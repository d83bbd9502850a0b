/* How quickly a matrix kernel requests weights while the launch before it still runs. */
#include <math.h>

#include "passes/cuda/tiling/fitted.h"
#include "passes/cuda/tiling/tiles.h"

int pace_of(const matrix_shape *shape, int stage_tiles, int stages)
{
    const moec_target *target = shape->target;
    if (!target->dependent_launch)
        return stages;
    double microseconds = shape->follows_weights ? SHARING_MICROSECONDS : YIELDING_MICROSECONDS;
    double bytes = microseconds * target->gigabytes_per_second * 1e3;
    return clamp((int)lround(bytes / stage_tiles / TILE_BYTES(shape->format)), 1, stages);
}

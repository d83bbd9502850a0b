/* The angle by which a pair of elements turns at a position. */
#pragma once

#include "templates/common/kernel.cuh"

/* Gives factor * (cos, sin). The angle is rounded to FP32, as it was in training. Reducing it in
 * double precision is exact enough and, unlike sincosf, needs no local memory. */
DEVICE TwoFloats angle_at(int position, float frequency, float factor)
{
    constexpr double TURNS_PER_RADIAN = 0.15915494309189533577;
    float angle = static_cast<float>(position) * frequency;
    double turns = angle * TURNS_PER_RADIAN;
    float sine;
    float cosine;
    sincospif(static_cast<float>(2 * (turns - rint(turns))), &sine, &cosine);
    return {cosine * factor, sine * factor};
}

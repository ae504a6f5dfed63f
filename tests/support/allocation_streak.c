#include "support/allocation_streak.h"

bool needs_another_round(allocation_streak *streak, const counting_allocator *heap) {
    streak->length = heap->allocations == streak->allocation_count ? streak->length + 1 : 0;
    streak->allocation_count = heap->allocations;
    streak->round_count++;
    assert_in_range(streak->round_count, 1, 1000);
    return streak->length < 60;
}

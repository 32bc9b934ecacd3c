#include "cpu/groups.h"

eg_sym eg_cpu_group_list_bytes(eg_syms *syms, const eg_offsets *offsets) {
  return eg_sym_times(syms, eg_sym_add(syms, offsets->count, EG_SYM_ONE), sizeof(eg_cpu_group));
}

static int64_t read_offset(const eg_cpu_call *call, const eg_offsets *offsets, int64_t group) {
  const void *first = eg_cpu_pointer(call->values[offsets->address]);
  const int64_t index = group * call->values[offsets->stride];
  return offsets->type == EG_I64 ? ((const int64_t *)first)[index] : ((const int32_t *)first)[index];
}

eg_cpu_groups eg_cpu_read_groups(const eg_cpu_call *call, const eg_offsets *offsets, int64_t axis_length,
                                 eg_cpu_group *list) {
  eg_cpu_groups groups = {list, call->values[offsets->count] + 1};
  for (int64_t i = 0, start = 0; i < groups.count; i++) {
    int64_t end = i + 1 < groups.count ? read_offset(call, offsets, i) : axis_length;
    list[i] = (eg_cpu_group){start, eg_greatest(eg_least(end, axis_length), start) - start};
    groups.longest = eg_greatest(groups.longest, list[i].length);
    start += list[i].length;
  }
  return groups;
}

int64_t eg_cpu_cut_groups(const eg_cpu_groups *groups, int64_t tile_length) {
  int64_t tiles = 0;
  for (eg_cpu_group *group = groups->list; group < groups->list + groups->count; group++) {
    group->first_tile = tiles;
    tiles += eg_blocks(group->length, tile_length);
  }
  return tiles;
}

// The last group that starts at or before the tile, since an empty one starts where the next does.
int64_t eg_cpu_group_of_tile(const eg_cpu_groups *groups, int64_t tile) {
  int64_t low = 0, high = groups->count;
  while (high - low > 1) {
    int64_t middle = (low + high) / 2;
    *(groups->list[middle].first_tile <= tile ? &low : &high) = middle;
  }
  return low;
}

#include "runtime/cuda/debug.h"

#include <inttypes.h>
#include <stdio.h>

void eg_print_step(const eg_step *step, int number, const int64_t *values) {
  fprintf(stderr, "epigemm: step %d runs kernel %d: %" PRId64 " blocks of %d threads, %d bytes of shared memory\n",
          number, step->kernel, values[step->blocks], step->threads, step->shared_bytes);
  for (int i = 0; i < step->field_count; i++) {
    if (step->fields[i].is_nonce) {
      fprintf(stderr, "  byte %d: a nonce\n", step->fields[i].offset);
      continue;
    }
    int64_t value = values[step->fields[i].value];
    fprintf(stderr, "  byte %d: %" PRId64 " (0x%" PRIx64 ")\n", step->fields[i].offset, value, (uint64_t)value);
  }
  for (int i = 0; i < step->map_count; i++) {
    const eg_tensor_map *map = &step->maps[i];
    fprintf(stderr, "  byte %d: tensor map of 0x%" PRIx64 ", swizzle %d\n", map->offset, (uint64_t)values[map->address],
            map->swizzle_bytes);
    for (int axis = 0; axis < map->rank; axis++) {
      fprintf(stderr, "    size %" PRId64 ", stride %" PRId64 " bytes, box %" PRId64 "\n", values[map->size[axis]],
              axis ? values[map->stride_bytes[axis]] : map->element_bytes, values[map->box[axis]]);
    }
  }
}

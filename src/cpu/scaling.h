// Applies an operand's zero points and scales to a slab that has just been packed as f32. By then it has one layout,
// whatever the operand's, and is in cache.
#ifndef EG_CPU_SCALING_H
#define EG_CPU_SCALING_H

#include "cpu/pack.h"

// For the layouts of eg_cpu_pack_a and of eg_cpu_pack_b. Both give an element the same bits.
void eg_cpu_scale_rows(const eg_cpu_source *source, const eg_cpu_slab *slab, eg_word *rows);
void eg_cpu_scale_panels(const eg_cpu_source *source, const eg_cpu_slab *slab, eg_word *panels, int64_t panel_stride);

// The values that the codes of one line stand for, in f64, where none overflows.
void eg_cpu_scale_exactly(const eg_cpu_source *source, const eg_cpu_slab *line, double *codes);

#endif

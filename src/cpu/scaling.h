// Applies an operand's zero points and scales: to a slab that has just been packed as f32, to columns as they are
// decoded, or to finished sums.
#ifndef EG_CPU_SCALING_H
#define EG_CPU_SCALING_H

#include "cpu/pack.h"

// For the layouts of eg_cpu_pack_a and of eg_cpu_pack_b. Both give an element the same bits.
void eg_cpu_scale_rows(const eg_cpu_source *source, const eg_cpu_slab *slab, eg_word *rows);
void eg_cpu_scale_panels(const eg_cpu_source *source, const eg_cpu_slab *slab, eg_word *panels, int64_t panel_stride);

// These set the scales and zero points of columns that are decoded in registers, which gives the same bits again.
void eg_cpu_leave_unscaled(eg_cpu_columns *columns);
void eg_cpu_read_scales(const eg_cpu_source *source, const eg_cpu_slab *slab, eg_cpu_panel *panel);

// For a source with scales_sums, once the sums are complete.
void eg_cpu_scale_sums(const eg_cpu_source *b, const eg_cpu_slab *cols, eg_word *sums, int64_t rows,
                       int64_t row_stride);

// The values that the codes of one line stand for, in f64, where none overflows.
void eg_cpu_scale_exactly(const eg_cpu_source *source, const eg_cpu_slab *line, double *codes);

#endif

// Index arithmetic. A domain is a nest of loops whose counters are called modes. Every coordinate and address that a
// view can reach is a form: an offset, plus a step times each mode.
#ifndef EG_LOWER_FORM_H
#define EG_LOWER_FORM_H

#include "lower/stage.h"

typedef struct eg_modes {
  int count;
  eg_sym size[EG_MAX_MODES];  // outermost first; never the constant 0 or 1
} eg_modes;

typedef struct eg_form {
  eg_sym offset, step[EG_MAX_MODES];
} eg_form;

// Sets of modes are bit masks. This one holds first, ..., end - 1.
static inline unsigned eg_mode_range(int first, int end) { return (1U << end) - (1U << first); }

// The number of points that these modes span.
eg_sym eg_modes_points(eg_syms *syms, const eg_modes *modes, unsigned set);

// Counts those points in row-major order.
eg_form eg_modes_counter(eg_syms *syms, const eg_modes *modes, unsigned set);

// sum += form * factor
void eg_form_add(eg_syms *syms, eg_form *sum, const eg_form *form, eg_sym factor);

eg_form eg_form_dot(eg_syms *syms, const eg_form *index, const eg_sym *strides, int rank);

// The modes that these forms depend on.
unsigned eg_forms_modes(const eg_form *forms, int count);

// The least and greatest value, if they are constants.
bool eg_form_range(const eg_syms *syms, const eg_modes *modes, const eg_form *form, int64_t *low, int64_t *high);

// A mode that must become two, the inner one of this size, before a form can be divided.
typedef struct eg_split {
  int mode;  // -1 if no split helps
  eg_sym outer, inner;
} eg_split;

// For a form that is never negative: leaves the quotient in its place, and gives the remainder. Returns false if
// those are not forms.
bool eg_form_divide(eg_syms *syms, const eg_modes *modes, eg_form *form, eg_sym divisor, eg_form *remainder,
                    eg_split *split);

// The form along these modes, without its offset. Neighbours merge where they always can; with a `name` to put in
// the guard, also where they can in the example.
eg_map eg_form_map(eg_syms *syms, const eg_modes *modes, const eg_form *form, unsigned set, const char *name);

// Whether eg_form_map, given a name, would merge two neighbours.
bool eg_form_can_merge(eg_syms *syms, const eg_modes *modes, const eg_form *form, int outer, int inner);

bool eg_map_equal(const eg_syms *syms, const eg_map *x, const eg_map *y);

// Whether the same point gives the same base and offset.
bool eg_access_equal(const eg_syms *syms, const eg_access *x, const eg_access *y);

#endif

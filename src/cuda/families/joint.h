// The estimate and the blocks of a joint launch, in which sibling stages run side by side.
#ifndef EG_CUDA_FAMILIES_JOINT_H
#define EG_CUDA_FAMILIES_JOINT_H

#include "cuda/families/family.h"

enum { EG_MOST_JOINED = 16 };  // more would not have room for their parameters

typedef struct eg_sibling {
  const eg_gemm_problem *problem;
  const eg_schedule *schedule;
} eg_sibling;

bool eg_can_join(const eg_schedule *x, const eg_schedule *y);

// Estimates launches of this many stages, with the very formulas that divide their blocks at run time.
typedef struct eg_joint_model eg_joint_model;
eg_joint_model *eg_joint_model_new(eg_scope *scope, int count);
double eg_joint_microseconds(eg_joint_model *model, const eg_sibling *siblings);

// How many of the siblings, from the first, have room for their parameters in one launch. It leaves no trace.
int eg_count_fitting(eg_generator generator, const eg_sibling *siblings, int count);

// Generates one launch for siblings that fit.
void eg_generate_joint(eg_generator *generator, const eg_sibling *siblings, int count);

#endif

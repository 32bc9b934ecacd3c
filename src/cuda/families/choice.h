// Chooses among the offers for a stage, or for sibling stages together.
#ifndef EG_CUDA_FAMILIES_CHOICE_H
#define EG_CUDA_FAMILIES_CHOICE_H

#include "cuda/families/joint.h"

typedef struct eg_stage_choice {
  eg_gemm_problem problem;
  eg_candidate *candidates;  // the offers, in their order until the choice is made; then the misfits
  int candidate_count, best;
  const eg_schedule *schedule;
  int joined;         // the stages that are to share this one's launch, itself included; 0 if it joins an earlier one
  const char *apart;  // why it does not join the sibling before it
} eg_stage_choice;

#define EG_LACKS_PARAMETER_ROOM "one launch has no room for the parameters of both"

// Makes the choices for all siblings. Of the generator it uses only what describes the plan.
void eg_choose_schedules(const eg_generator *generator, const eg_backend *backend, eg_stage_choice *choices, int count);

#endif

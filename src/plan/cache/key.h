// What the plan cache tells calls apart by.
#ifndef EG_PLAN_CACHE_KEY_H
#define EG_PLAN_CACHE_KEY_H

#include "runtime/binding.h"

enum {
  EG_TENSOR_KEY_WORDS = 4 + 2 * EG_MAX_RANK,
  EG_MOST_KEY_WORDS = (EG_MAX_PROBLEM_INPUTS + EG_MAX_ARGUMENTS) * EG_TENSOR_KEY_WORDS,
};

typedef struct eg_key {
  const eg_problem *problem;
  uint64_t first;  // the id of the plan that is tried first, or 0
  uint64_t hash;   // of the problem and the words
  int count;
  int64_t words[EG_MOST_KEY_WORDS];
} eg_key;

// All that planning can see of a call. It is checked only as far as reading needs, since no invalid call has an entry.
// False if it cannot be read.
bool eg_key_of_call(const eg_problem *problem, const eg_arguments *arguments, uint64_t first, eg_key *key);

// One of the plans that several sizes share. No call has this key.
void eg_key_of_member(const eg_problem *problem, const void *portfolio, int member, eg_key *key);

// Hashes of parts of a call. They steer the choice of a plan, whose guards still have the last word.
typedef struct eg_traits {
  uint64_t series;    // the problem, the device, the types and ranks, N and the number of groups
  uint64_t shapes;    // the sizes of all arguments
  uint64_t pattern;   // which strides are 0, 1, packed or aligned, and which addresses are aligned or shared
  uint64_t identity;  // its key's hash
} eg_traits;

eg_traits eg_traits_of(const eg_key *key, const eg_binding *binding);

#endif

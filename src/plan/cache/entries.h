// The plan cache's table from keys to plans. It drops the entries that were used longest ago to stay within its limit.
// Its lock is never held while anything is planned.
#ifndef EG_PLAN_CACHE_ENTRIES_H
#define EG_PLAN_CACHE_ENTRIES_H

#include "plan/cache/key.h"

// Gives a reference for eg_plan_cache_release, or NULL.
const eg_cached_plan *eg_entry_find(const eg_key *key);

// Adds an entry that holds the plan, and gives a reference. It describes the outputs of the arguments, unless those are
// NULL.
eg_status eg_entry_add(const eg_key *key, const eg_plan *plan, const eg_arguments *arguments,
                       const eg_cached_plan **added);

// Sets the members that the table knows.
void eg_count_entries(eg_plan_cache_info *info);

#endif

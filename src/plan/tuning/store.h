// The cache's tuning results. They are one file that is replaced whole, so readers take no lock and an import is
// all or nothing. Writers take turns.
#ifndef EG_PLAN_TUNING_STORE_H
#define EG_PLAN_TUNING_STORE_H

#include "plan/tuning/results.h"

// Cheap: false means that there is nothing to look for.
bool eg_store_exists(void);

// As eg_find_result. A store that cannot be read has none.
const eg_tuning_result *eg_store_find(eg_scope *scope, const eg_tuning_result *wanted);

// Likewise all of them.
eg_result_list eg_store_list(eg_scope *scope);

// Adds all the results, each in place of any for the same device and problem, or else none.
eg_status eg_store_add(eg_result_list added);

#endif

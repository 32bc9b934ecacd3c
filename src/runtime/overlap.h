// Whether strided views share memory, decided exactly. Emitted projects carry this file.
#ifndef EG_RUNTIME_OVERLAP_H
#define EG_RUNTIME_OVERLAP_H

#include "runtime/binding.h"

// Refuses a call in which an output or the workspace shares memory with anything else, or an output with itself.
// Output i may be the very same view as the epilogue's input j if bit j of may_replace[i] is set.
eg_status eg_check_overlaps(const eg_signature *signature, const eg_binding *binding, const uint64_t *may_replace,
                            int64_t workspace, int64_t workspace_bytes);

#endif

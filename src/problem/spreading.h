// The choice between two builds of one request, of which one spreads its rows over a cluster.
#ifndef EG_PROBLEM_SPREADING_H
#define EG_PROBLEM_SPREADING_H

#include "problem/build.h"

// Returns the one with the preferred kernel, or else the faster, and adds the other's candidates to its report.
eg_build *eg_choose_cut_or_spread(eg_scope *scope, const eg_request *request, eg_build *cut, eg_build *spread);

#endif

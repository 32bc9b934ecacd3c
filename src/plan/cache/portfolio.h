// A few kernels that among them come close to the best one for any size of a product, as the cost model sees it.
#ifndef EG_PLAN_CACHE_PORTFOLIO_H
#define EG_PLAN_CACHE_PORTFOLIO_H

#include "plan/planning.h"

// They compile side by side, with one size's own kernel and the passes, so 16 cores take them in one go.
enum { EG_MOST_MEMBERS = 12 };

typedef struct eg_portfolio_member {
  const char *kernel;      // NULL leaves the choice to the cost model
  eg_product_sizes sizes;  // that it is generated for
} eg_portfolio_member;

// The sizes up to these, and above those of the next smaller cell.
typedef struct eg_cell {
  eg_product_sizes sizes;
  int member;  // -1 if none is a candidate there
} eg_cell;

typedef struct eg_portfolio {
  unsigned varying;  // a bit for each eg_product_axis
  eg_portfolio_member members[EG_MOST_MEMBERS];
  int member_count;
  const eg_cell *cells;  // those that the members were chosen on; none if there was nothing to choose
  int cell_count;
} eg_portfolio;

// A bit for each axis along which the sizes differ.
unsigned eg_differing_axes(eg_product_sizes x, eg_product_sizes y);

typedef struct eg_planner {
  eg_scope *scope;
  eg_scope *scratch;  // emptied before each estimate; the caller frees it
  const eg_request *request;
} eg_planner;

// For products like the request's, whose sizes are `sizes` but for the varying ones. Compiles nothing.
eg_portfolio eg_choose_portfolio(eg_planner planner, eg_product_sizes sizes, unsigned varying);

// Its one member is the examples' own plan.
static inline eg_portfolio eg_lone_portfolio(unsigned varying) {
  return (eg_portfolio){.varying = varying, .member_count = 1};
}

// The member for some sizes, given the request that the portfolio was chosen for. Nothing else has a say in it.
int eg_member_for(eg_planner planner, const eg_portfolio *portfolio, eg_product_sizes sizes);

eg_portfolio eg_copy_portfolio(eg_scope *scope, const eg_portfolio *portfolio);

#endif

/* owners.h: a ragged member's owners (array/ragged.h). What their columns settle is worked out once
 * for each owner, and not for each of its rows. */
#pragma once

#include "scan/block.h"

/* Whether the block is one of rows, and these columns vary with its owners and nothing else. */
bool owners_settle(const Block *block, const uint32_t *columns, size_t count);

/* Works on a block whose first axis counts all owners. */
typedef Status OwnerWork(Block *owners, const void *subject, Cells *out, Error *err);

/* Does the work once for each member and subject; *out lasts as long as the member is open.
 * ST_INVALID if it fails for some owner, which may be one without rows. */
Status owners_recall(Block *block, OwnerWork *work, const void *subject, Cells *out, Error *err);
/* As block_column and block_evaluate, for each owner. */
Status owners_column(Block *block, uint32_t column, Cells *out, Error *err);
Status owners_evaluate(Block *block, Expression *expression, Cells *out, Error *err);

/* Includes the owners of all the block's rows. */
Span owners_of_block(const Block *block);
/* The rows of the block that some owners have, where those come in runs. */
Span owners_rows(const Block *block, Span owners);
/* Turns a cell of 1, 4 or 8 bytes for each owner into one for each row; NULL when out of memory. */
void *owners_spread(const Block *block, const void *cells, size_t cell_size);

/* Accepts NULL. */
void owners_free(struct OwnerBlock *owners);

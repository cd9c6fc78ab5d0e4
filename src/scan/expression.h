/* expression.h: a function of some columns that only the engine can compute. Thread-safe. */
#pragma once

#include "array/dataset.h"

/* The bits of a NaN that no arithmetic gives. */
#define NULL_REAL UINT64_MAX

typedef struct Expression Expression;

struct Expression {
    const uint32_t *columns;
    size_t column_count;
    bool is_real; /* it gives doubles, and NULL_REAL for NULL; otherwise uint32_t */
    /* Takes equally many cells of each column, and gives a number for each row: for a test, 1 where
     * it is true and else 0; for a key, numbers that are equal exactly where the results are.
     * ST_INVALID if some row makes the expression fail. Called with the lock held. */
    Status (*compute)(Expression *expression, const Values *inputs, void *out, Error *err);

    /* Zero-initialise these. Files mostly repeat their coordinates, so answers are remembered. */
    pthread_mutex_t lock;
    Map answers;
    Arena arena;
};

static inline Type expression_type(const Expression *expression) {
    return expression->is_real ? TYPE_F64 : TYPE_U32;
}

/* The answer that was given to a question, or NULL. It dies with the expression. */
const void *expression_recall(Expression *expression, Bytes question);
/* Computes, and remembers the answer while there is room, unless the question is empty. */
Status expression_evaluate(Expression *expression, Bytes question, const Values *inputs, void *out,
                           Error *err);
void expression_free(Expression *expression);

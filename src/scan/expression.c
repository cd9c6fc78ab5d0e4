#include "scan/expression.h"

enum { MAX_REMEMBERED_BYTES = 64 << 20 };

const void *expression_recall(Expression *expression, Bytes question) {
    pthread_mutex_lock(&expression->lock);
    const void *answer = map_get(&expression->answers, question.data, question.size);
    pthread_mutex_unlock(&expression->lock);
    return answer;
}

Status expression_evaluate(Expression *expression, Bytes question, const Values *inputs, void *out,
                           Error *err) {
    pthread_mutex_lock(&expression->lock);
    Status st = expression->compute(expression, inputs, out, err);
    if (!st && question.size && expression->arena.reserved < MAX_REMEMBERED_BYTES) {
        MapSlot *slot =
            map_put(&expression->answers, &expression->arena, question.data, question.size);
        if (slot && !slot->value)
            slot->value = arena_copy(&expression->arena, out,
                                     inputs[0].count * type_size(expression_type(expression)));
    }
    pthread_mutex_unlock(&expression->lock);
    return st;
}

void expression_free(Expression *expression) {
    map_free(&expression->answers);
    arena_free(&expression->arena);
}

#include "base/thread_state.h"

#include <stdlib.h>

void *thread_state(ThreadState *kind) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (!kind->has_key) {
        pthread_mutex_lock(&lock);
        if (!kind->has_key) kind->has_key = !pthread_key_create(&kind->key, kind->destroy);
        pthread_mutex_unlock(&lock);
        if (!kind->has_key) return NULL;
    }
    void *state = pthread_getspecific(kind->key);
    if (state || !(state = calloc(1, kind->size))) return state;
    if (!pthread_setspecific(kind->key, state)) return state;
    free(state);
    return NULL;
}

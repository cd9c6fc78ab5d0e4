#include "base/thread_state.h"

#include <stdbool.h>
#include <stdlib.h>

static _Atomic(ThreadState *) kinds;

void *thread_state(ThreadState *kind) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (!kind->has_key) {
        pthread_mutex_lock(&lock);
        if (!kind->has_key && !pthread_key_create(&kind->key, kind->destroy)) {
            kind->next = kinds;
            kinds = kind;
            kind->has_key = true;
        }
        pthread_mutex_unlock(&lock);
        if (!kind->has_key) return NULL;
    }
    void *state = pthread_getspecific(kind->key);
    if (state || !(state = calloc(1, kind->size))) return state;
    if (!pthread_setspecific(kind->key, state)) return state;
    free(state);
    return NULL;
}

void thread_states_free(void) {
    for (const ThreadState *kind = kinds; kind; kind = kind->next) {
        void *state = pthread_getspecific(kind->key);
        if (state && !pthread_setspecific(kind->key, NULL)) kind->destroy(state);
    }
}

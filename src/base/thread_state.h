/* thread_state.h: memory that each thread keeps from one task to the next, so that its pages stay
 * mapped and in its cache. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>

/* Make it static, and set the first two members. */
typedef struct ThreadState {
    size_t size;
    void (*destroy)(void *state); /* frees the state and what it holds, when its thread ends */
    atomic_bool has_key;
    pthread_key_t key;
    struct ThreadState *next; /* among those with a key */
} ThreadState;

/* This thread's state, zeroed at first; NULL when out of memory. */
void *thread_state(ThreadState *kind);
/* Frees all of this thread's states, of which none may be in use. */
void thread_states_free(void);
